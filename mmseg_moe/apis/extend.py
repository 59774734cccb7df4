"""``extend``: new classes for a trained model, from labels of those alone."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mmseg_moe.autoconfig.builder import build_config
from mmseg_moe.autoconfig.config_file import model_reference
from mmseg_moe.autoconfig.extended_model import ExtendedClasses, extend_classes, setup_extension
from mmseg_moe.autoconfig.scoring_config import stored_parts
from mmseg_moe.checkpoint import read_checkpoint
from mmseg_moe.datasets.analysis.sample_stats import SampleStats
from mmseg_moe.datasets.io.raster import upright
from mmseg_moe.datasets.mask_decoder import MaskDecoder
from mmseg_moe.datasets.samples import read_aligned
from mmseg_moe.inference.load_model import load_model
from mmseg_moe.inference.predictor import Predictor
from mmseg_moe.utils.console import say_notes, track
from mmseg_moe.utils.errors import InputError

from .arguments import RunArgs, make_args, work_dir_for_data
from .extend_mediated import extend_by_config
from .model_labelled_folder import ModelLabels
from .train import TrainResult, last_name, run_training, scan_for_training

DEFAULT_MINUTES = 3.0


def extend(model: str | Path, source: str | Path, **options: Any) -> TrainResult:
    """Add classes to ``model``, as ``mmseg-moe extend`` does.

    Args:
        source: A data folder that labels the new classes, or a mediated model's config.
        **options: The command's options.
    """
    args = make_args(source, **options)
    if not args.data:
        return extend_by_config(model, args)
    args = replace(
        args,
        work_dir=str(work_dir_for_data(args.data, args.work_dir, "_extended")),
        planned_with={"MODEL": last_name(model), "DATA": last_name(args.data)},
    )
    return run_training(args, partial(_extension_config, model))


def _extension_config(model: str | Path, args: RunArgs) -> dict:
    stored_parts(read_checkpoint(model))
    old = load_model(model)
    index = scan_for_training(args)
    if old.input is None:
        raise InputError(f"{model} cannot be extended: its {old.unknown_step} step is not known")
    extended = extend_classes(index, old)
    say_notes(index.summary() + index.notes)
    setup = setup_extension(index, old, extended, args.minutes or DEFAULT_MINUTES)
    config = build_config(index, extended.class_map, setup)

    val = index.splits["val"]
    if val:
        places = np.linspace(0, len(val) - 1, setup.budget.validated).astype(int)
        labels = ModelLabels(Path(str(args.work_dir), "stand_in"), extended.class_map.palette)
        _label_old_classes([val[place] for place in places], old, extended, labels)
        dataset = labels.dataset(config["data"]["metainfo"], config["scoring_pipeline"])
        config["val_dataloader"] = config["test_dataloader"] = {"dataset": dataset}
    config["grow_from"] = model_reference(model)
    return config


def _label_old_classes(
    samples: list[SampleStats], old: Predictor, extended: ExtendedClasses, labels: ModelLabels
) -> None:
    """The data labels only the new classes, so the old model's answers stand in for the rest."""
    decoder = MaskDecoder.from_values(extended.class_map.values, extended.class_map.classes)
    old.fast = True
    for stats in track(samples, "Asking the old model", len(samples)):
        _, image, label, _ = stats.sample
        assert label
        raster = read_aligned(image, label, stats.exif)
        own = decoder.decode(label.read(stats.size, stats.exif))
        joined = np.where(own == extended.unlabelled, old(raster), own)
        labels.add(image, upright(joined, raster.orientation))
