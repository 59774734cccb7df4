"""Incremental learning (Mediated Experts, §3.3): adding superclasses to a trained model."""

import copy
from pathlib import Path

from mmengine import Config

from ..checkpoints import locate_checkpoint
from ..engine import SafeRunner
from ..errors import InputError
from ..models import MediatedClassifier, MediatedHead
from .predictor import load_model
from .runs import build_runner, inline_hierarchy, is_classifier, set_class_order

SHARE_OF_STEPS = 0.6  # of the config's, unless the command is given a length


def extend(model: str | Path, cfg: Config) -> SafeRunner:
    """Grow ``model`` into the one that ``cfg`` describes, which has more superclasses.

    The new experts are trained, and the confidence modules and the mediator widened and tuned.
    The shared layers and the old experts do not change.
    """
    cfg, trained = copy.deepcopy(cfg), load_model(model, device="cpu")
    old = getattr(trained.model, "decode_head", trained.model)
    if not isinstance(old, MediatedClassifier | MediatedHead) or not old.confidences:
        raise InputError(f"{model} is not a mediated model")
    count = len(old.groups)
    if is_classifier(cfg):
        inline_hierarchy(cfg)
        members = {name for names in cfg.model.superclasses.values() for name in names}
        if dropped := sorted(set(trained.classes) - members):
            raise InputError(f"The config lacks the model's classes {dropped}")
        set_class_order(cfg, trained.classes + sorted(members.difference(trained.classes)))
        cfg.model.frozen_experts = count
    elif cfg.model.get("decode_head", {}).get("type") == "MediatedHead":
        cfg.model.update(type="LeanEncoderDecoder", frozen_backbone=True)
        cfg.model.decode_head.frozen_experts = count
    else:
        raise InputError("The config must describe a MediatedClassifier or a MediatedHead")
    cfg.extend_from = str(locate_checkpoint(model))

    runner = build_runner(cfg)
    new = next(
        m for m in runner.model.modules() if isinstance(m, MediatedClassifier | MediatedHead)
    )
    classes = list(runner.train_dataloader.dataset.metainfo["classes"])
    if classes[: len(trained.classes)] != trained.classes:
        raise InputError(f"The data's classes must start with the model's: {trained.classes}")
    if new.groups[:count] != old.groups or len(new.groups) == count:
        raise InputError(
            f"The config must list the model's superclasses ({', '.join(old.names[:count])}) "
            "unchanged, and at least one more"
        )
    runner.train()
    return runner
