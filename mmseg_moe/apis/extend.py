"""``extend``: new classes for a trained model, from a data folder or by a mediated config."""

import copy
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from mmengine import Config
from mmengine.runner import Runner
from mmseg.registry import MODELS

from mmseg_moe.autoconfig.builder import build_config, model_reference
from mmseg_moe.autoconfig.extended_model import extend_classes, setup_extension
from mmseg_moe.autoconfig.scoring_config import stored_parts
from mmseg_moe.checkpoint import locate_checkpoint, read_checkpoint
from mmseg_moe.datasets.index import DatasetIndex
from mmseg_moe.engine.process_group import on_first_rank
from mmseg_moe.engine.resume import find_resume_state
from mmseg_moe.engine.run_state import unwrap_model
from mmseg_moe.engine.runner import build_runner
from mmseg_moe.inference.load_model import load_model
from mmseg_moe.utils import InputError
from mmseg_moe.utils.config import settle_model_config

from .arguments import (
    LENGTH,
    Names,
    PathLike,
    RunArgs,
    Values,
    configure,
    make_args,
    running_command,
    work_dir_for_data,
)
from .train import TrainResult, index_data, last_name, result_of, run_training

DEFAULT_MINUTES = 3.0


def extend(
    model: PathLike,
    source: PathLike,
    *,
    minutes: float | None = None,
    work_dir: PathLike | None = None,
    max_iters: int | None = None,
    resume: bool = False,
    amp: bool = False,
    launcher: str = "none",
    data_root: PathLike | None = None,
    cfg_options: dict | None = None,
    classes: Names | None = None,
    mask_values: Values | None = None,
    void: Values | None = None,
    mask_suffix: str | None = None,
    masks: PathLike | Sequence[PathLike] | None = None,
    images: PathLike | None = None,
    exif: str | None = None,
    empty: str | None = None,
    group_by: str | None = None,
    seed: int | None = None,
) -> TrainResult:
    """Add classes to ``model``. The keywords are the flags of ``mmseg-moe extend``.

    Args:
        source: A data folder that labels the new classes, or a mediated model's config.
    """
    args = make_args(**{name: value for name, value in locals().items() if name != "model"})
    model = os.path.expanduser(model)
    if not args.data:
        return extend_by_config(model, args)
    folder = work_dir_for_data(args.data, args.work_dir, "_extended")
    inputs = {"MODEL": last_name(model), "DATA": last_name(args.data)}
    args = replace(args, work_dir=str(folder), planned_with=inputs)
    return run_training(args, partial(_plan_extension, model))


def _plan_extension(model: str, args: RunArgs) -> tuple[dict, DatasetIndex]:
    stored_parts(read_checkpoint(model))
    old = load_model(model)
    index = index_data(args.scan_folders()[0], old.provenance)
    if old.input is None:
        raise InputError(f"{model} cannot be extended: its {old.unknown_step} step is not known")
    extended = extend_classes(index, old)
    setup = setup_extension(index, old, extended, args.minutes or DEFAULT_MINUTES)
    config = build_config(index, extended.class_map, setup)
    config["grow_from"] = model_reference(model)
    return config, index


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
