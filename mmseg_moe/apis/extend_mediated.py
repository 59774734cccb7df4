"""``extend MODEL CONFIG``: the paper's incremental learning (Mediated Experts, §3.3)."""

import copy
from pathlib import Path

from mmengine import Config
from mmseg.registry import MODELS

from mmseg_moe.checkpoint import locate_checkpoint
from mmseg_moe.engine.runner import SafeRunner
from mmseg_moe.engine.unwrap import unwrap_model
from mmseg_moe.inference.load_model import load_model
from mmseg_moe.utils.config import settle_model_config
from mmseg_moe.utils.errors import InputError

from .arguments import Flags
from .test import build_runner

SHARE_OF_STEPS = 0.6  # of the config's, unless the command is given a length


def extend_mediated(model: str | Path, cfg: Config, flags: Flags | None = None) -> SafeRunner:
    """Grow ``model`` into the one that ``cfg`` describes, which has more superclasses.

    The new experts are trained, and the confidence modules and the mediator widened and tuned.
    The shared layers and the old experts do not change.
    """
    cfg, trained = copy.deepcopy(cfg), load_model(model, device="cpu")
    old = getattr(trained.model, "decode_head", trained.model)
    if not getattr(old, "confidences", None):
        raise InputError(
            f"{model} is not a mediated model. Give a data folder in place of the config."
        )
    count = len(old.groups)
    settle_model_config(cfg, MODELS)
    if "superclasses" in cfg.model:
        members = {name for names in cfg.model.superclasses.values() for name in names}
        if dropped := sorted(set(trained.classes) - members):
            raise InputError(f"The config lacks the model's classes {dropped}")
        cfg.class_order = trained.classes + sorted(members.difference(trained.classes))
        cfg.model.frozen_experts = count
    elif cfg.model.get("decode_head", {}).get("type") == "MediatedHead":
        cfg.model.update(type="LeanEncoderDecoder", frozen_backbone=True)
        cfg.model.decode_head.frozen_experts = count
    else:
        raise InputError("The config must describe a MediatedClassifier or a MediatedHead")
    cfg.extend_from = str(locate_checkpoint(model))

    runner = build_runner(cfg, flags)
    new = getattr(unwrap_model(runner), "decode_head", unwrap_model(runner))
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
