"""``extend``: new classes for a trained model, from labels of those alone."""

import os
from dataclasses import replace
from functools import partial

from mmseg_moe.autoconfig.builder import build_config
from mmseg_moe.autoconfig.config_file import model_reference
from mmseg_moe.autoconfig.extended_model import extend_classes, setup_extension
from mmseg_moe.autoconfig.scoring_config import stored_parts
from mmseg_moe.checkpoint import read_checkpoint
from mmseg_moe.datasets.index import DatasetIndex
from mmseg_moe.inference.load_model import load_model
from mmseg_moe.utils.errors import InputError

from .arguments import Names, PathLike, RunArgs, Values, make_args, work_dir_for_data
from .extend_mediated import extend_by_config
from .train import TrainResult, index_data, last_name, run_training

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
    args = replace(
        args,
        work_dir=str(work_dir_for_data(args.data, args.work_dir, "_extended")),
        planned_with={"MODEL": last_name(model), "DATA": last_name(args.data)},
    )
    return run_training(args, partial(_plan_extension, model))


def _plan_extension(model: str, args: RunArgs) -> tuple[dict, DatasetIndex]:
    stored_parts(read_checkpoint(model))
    old = load_model(model)
    index = index_data(args, old.provenance)
    if old.input is None:
        raise InputError(f"{model} cannot be extended: its {old.unknown_step} step is not known")
    extended = extend_classes(index, old)
    setup = setup_extension(index, old, extended, args.minutes or DEFAULT_MINUTES)
    config = build_config(index, extended.class_map, setup)
    config["grow_from"] = model_reference(model)
    return config, index
