"""``distill``: a strong model labels photos, and a small one learns from them."""

import os
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from mmseg_moe.autoconfig.builder import build_config, concatenated
from mmseg_moe.autoconfig.config_file import model_reference
from mmseg_moe.autoconfig.model_specs import spec_named
from mmseg_moe.autoconfig.new_model import setup_new_model
from mmseg_moe.autoconfig.scoring_config import stored_parts, values_for
from mmseg_moe.checkpoint import read_checkpoint
from mmseg_moe.datasets.analysis.copies import find_copies
from mmseg_moe.datasets.analysis.sample_stats import SampleStats, read_sample_stats
from mmseg_moe.datasets.class_mapping import ClassMap
from mmseg_moe.datasets.index import UNLABELLED, DatasetIndex
from mmseg_moe.datasets.io.file_listing import list_files
from mmseg_moe.datasets.io.raster import Raster
from mmseg_moe.datasets.problems import note_about, raise_problems
from mmseg_moe.datasets.samples import Sample
from mmseg_moe.inference.load_model import load_model
from mmseg_moe.inference.prediction import Prediction
from mmseg_moe.inference.predictor import Predictor
from mmseg_moe.inference.streaming import stream
from mmseg_moe.utils.cache import text_digest
from mmseg_moe.utils.console import Progress, say_notes
from mmseg_moe.utils.errors import InputError

from .arguments import RunArgs, make_args, work_dir_for_data
from .model_labelled_folder import ModelLabels
from .train import TrainResult, last_name, run_training, scan_for_training

DEFAULT_MINUTES = 20.0
LABELLING_SHARE = 0.35  # of the time
MIN_LABELLED_PHOTOS = 32  # however short the time is
MIN_TRUE_SHARE = 0.2  # of the training images, by repeating those that people labelled


def distill(
    model: str | Path, data: str | Path, photos: Sequence[str | Path] = (), **options: Any
) -> TrainResult:
    """Train a small model on ``model``'s labels, as ``mmseg-moe distill`` does.

    Args:
        data: A folder or zip of labelled images. Its unlabelled images are photos too.
        photos: Images or folders, with no labels.
        **options: The command's options.
    """
    args = make_args(data, **options)
    if not args.data:
        raise InputError(f"distill needs a data folder, and {data} is a config")
    places = [str(photos)] if isinstance(photos, str | Path) else [*map(str, photos)]
    inputs = {"MODEL": last_name(model), "DATA": last_name(data)}
    if places or not args.resume:  # a resumed run has its own copies of them
        inputs["PHOTOS"] = text_digest(sorted(map(last_name, _list_photos(places))))[:16]
    work_dir = work_dir_for_data(args.data, args.work_dir, "_student")
    args = replace(args, work_dir=str(work_dir), planned_with=inputs)
    return run_training(args, partial(_student_config, model, places))


def _student_config(model: str | Path, places: Sequence[str], args: RunArgs) -> dict:
    start = time.monotonic()
    minutes = args.minutes or DEFAULT_MINUTES
    spec = spec_named(args.backbone or "r18-fast")
    checkpoint = read_checkpoint(model)
    stored_parts(checkpoint)
    teacher = load_model(model)
    index = scan_for_training(args)
    class_map = ClassMap(teacher.classes, values_for(checkpoint, index), teacher.palette)

    photos = _unseen_photos(places, index)
    labels = ModelLabels(Path(str(args.work_dir), "model_labelled"), teacher.palette)
    deadline = start + 60 * minutes * LABELLING_SHARE
    index.notes += _label_photos(teacher, photos, labels, deadline)
    count = len(labels.names)
    index.notes.append(f"{count} photo(s) are model-labelled, in {labels.folder}")
    say_notes(index.summary() + index.notes)

    left = max(round(minutes - (time.monotonic() - start) / 60, 1), minutes / 2)
    setup = setup_new_model(
        index, class_map, spec, left, scaling=teacher.band_scaling, extra_images=count
    )
    config = build_config(index, class_map, setup)
    if count:
        times = MIN_TRUE_SHARE / (1 - MIN_TRUE_SHARE) * count / len(index.splits["train"])
        loader = config["train_dataloader"]
        true = {
            "type": "RepeatDataset",
            "times": max(1, round(times)),
            "dataset": loader["dataset"],
        }
        predicted = labels.dataset(config["data"]["metainfo"], config["train_pipeline"])
        loader["dataset"] = concatenated(true, predicted)
        config["taught_by"] = model_reference(model)
    return config


def _list_photos(places: Sequence[str], notes: list[str] | None = None) -> list[str]:
    paths = []
    for place in places:
        if not os.path.exists(place):
            raise InputError(f"{place} does not exist")
        if not os.path.isdir(place):
            paths.append(place)
            continue
        listing = list_files(place)
        raise_problems(listing.problems)
        paths += listing.images
        if notes is not None:
            notes += listing.notes()
    return paths


def _unseen_photos(places: Sequence[str], index: DatasetIndex) -> list[SampleStats]:
    """The photos to label: none that the data labels, or keeps for validation or testing."""
    folder = index.scan.folder
    unlabelled = [path for path, reason in index.left_out.items() if reason == UNLABELLED]
    held_paths = {p for p in unlabelled if folder.split_of(folder.name(p)) in ("val", "test")}
    masks = {os.path.realpath(path) for path, fate in index.fates.items() if fate.role == "label"}
    paths = dict.fromkeys(unlabelled + _list_photos(places, index.notes))
    samples = [Sample(path, path, None) for path in paths if os.path.realpath(path) not in masks]
    photos, problems = read_sample_stats(samples)
    unreadable = [problem.path for problem in problems]
    index.notes += note_about(unreadable, "photo(s) cannot be read, and are left out")

    scored = index.splits["val"] + index.splits["test"]
    held = scored + [photo for photo in photos if photo.sample.image in held_paths]
    leaks = find_copies(photos, held)
    index.notes += note_about(
        [photos[number].sample.image for number in sorted(leaks)],
        "photo(s) are copies of validation or test images, and are left out",
    )
    known = leaks | find_copies(photos, index.splits["train"])
    return list({p.digest: p for number, p in enumerate(photos) if number not in known}.values())


def _label_photos(
    teacher: Predictor, photos: list[SampleStats], labels: ModelLabels, deadline: float
) -> list[str]:
    """Label as many as there is time for, and return notes on the others."""
    progress = Progress("Labelling photos", len(photos))
    failures = []

    def report(failure: str | None) -> None:
        progress.advance()
        if failure:
            failures.append(failure)

    def keep(path: str, raster: Raster, prediction: Prediction) -> None:
        labels.add(path, prediction.labels)

    # In an order that leaves a fair sample if time runs out.
    paths = [photo.sample.image for photo in sorted(photos, key=lambda photo: photo.digest)]
    jobs = (
        (path, partial(Path, path), partial(keep, path))
        for number, path in enumerate(paths)
        if number < MIN_LABELLED_PHOTOS or time.monotonic() < deadline
    )
    teacher.fast = True
    stream(teacher, jobs, report)
    progress.close()
    return [
        *note_about(failures, "photo(s) could not be labelled"),
        *note_about(paths[progress.done :], "photo(s) are left out for want of --minutes"),
    ]
