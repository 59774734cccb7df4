"""``extend MODEL CONFIG``: the paper's incremental learning (Mediated Experts, §3.3)."""

import copy
from dataclasses import replace
from pathlib import Path

from mmengine import Config
from mmengine.runner import Runner
from mmseg.registry import MODELS

from mmseg_moe.checkpoint import locate_checkpoint
from mmseg_moe.engine.process_group import on_first_rank
from mmseg_moe.engine.resume import find_resume_state
from mmseg_moe.engine.run_state import unwrap_model
from mmseg_moe.engine.runner import build_runner
from mmseg_moe.inference.load_model import load_model
from mmseg_moe.utils.config import settle_model_config
from mmseg_moe.utils.errors import InputError

from .arguments import LENGTH, RunArgs, configure, running_command
from .train import TrainResult, result_of

SHARE_OF_STEPS = 0.6  # of the config's, unless the command is given a length


def extend_by_config(model: str | Path, args: RunArgs) -> TrainResult:
    cfg = configure(args)
    work_dir = Path(cfg.work_dir)
    earlier = find_resume_state(work_dir) if cfg.resume else None
    if earlier:
        args = args.continuing(earlier.args, work_dir)
    elif args.max_iters is None and LENGTH not in args.cfg_options:
        args = replace(args, max_iters=max(1, round(SHARE_OF_STEPS * cfg.train_cfg.max_iters)))
    with running_command():
        runner = extend_mediated(model, configure(args), args.stored(work_dir))
        return on_first_rank(lambda: result_of(runner))


def extend_mediated(model: str | Path, cfg: Config, stored_args: dict | None = None) -> Runner:
    """Grow ``model`` into the one that ``cfg`` describes, which has more superclasses.

    The new experts are trained, and the confidence modules and the mediator widened and tuned.
    The shared layers and the old experts do not change.
    """
    cfg = copy.deepcopy(cfg)
    trained = load_model(model, device="cpu")
    old = getattr(trained.model, "decode_head", trained.model)
    if not getattr(old, "confidences", None):
        raise InputError(
            f"{model} is not a mediated model. Give a data folder in place of the config."
        )
    count = len(old.groups)
    settle_model_config(cfg, MODELS)
    if "superclasses" in cfg.model:
        members = {name for names in cfg.model.superclasses.values() for name in names}
        dropped = sorted(set(trained.classes) - members)
        if dropped:
            raise InputError(f"The config lacks the model's classes {dropped}")
        cfg.class_order = trained.classes + sorted(members.difference(trained.classes))
        cfg.model.frozen_experts = count
    elif cfg.model.get("decode_head", {}).get("type") == "MediatedHead":
        cfg.model.update(type="LeanEncoderDecoder", frozen_backbone=True)
        cfg.model.decode_head.frozen_experts = count
    else:
        raise InputError("The config must describe a MediatedClassifier or a MediatedHead")
    cfg.extend_from = str(locate_checkpoint(model))

    runner = build_runner(cfg, stored_args)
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
