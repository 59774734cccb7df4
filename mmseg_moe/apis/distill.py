"""``distill``: a strong model labels photos, and a small one learns from them."""

import os
import re
import shutil
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from mmseg_moe.autoconfig.builder import build_config, concatenated, model_reference
from mmseg_moe.autoconfig.model_specs import default_spec, spec_named
from mmseg_moe.autoconfig.new_model import setup_new_model
from mmseg_moe.autoconfig.scoring_config import stored_parts, values_for
from mmseg_moe.checkpoint import read_checkpoint
from mmseg_moe.datasets.analysis.copies import find_copies
from mmseg_moe.datasets.analysis.groups import FOLDS, find_groups
from mmseg_moe.datasets.analysis.sample_stats import SampleStats, read_sample_stats
from mmseg_moe.datasets.class_mapping import ClassMap
from mmseg_moe.datasets.index import UNLABELLED, DatasetIndex
from mmseg_moe.datasets.io.file_listing import list_files
from mmseg_moe.datasets.problems import note_about, raise_problems
from mmseg_moe.datasets.samples import Sample
from mmseg_moe.inference.load_model import load_model
from mmseg_moe.inference.predictor import Predictor
from mmseg_moe.inference.streaming import stream
from mmseg_moe.utils import InputError, file_stamp, text_digest, track
from mmseg_moe.utils.files import atomic_write, reporting_unwritable
from mmseg_moe.visualization.label_maps import write_labels

from .arguments import (
    MODEL_LABELLED,
    Names,
    PathLike,
    RunArgs,
    Values,
    make_args,
    work_dir_for_data,
)
from .train import TrainResult, index_data, last_name, run_training


class ModelLabels:
    """The folder holds the images too, so that it outlasts them and moves with the run."""

    def __init__(self, folder: Path, labeller: Predictor) -> None:
        self.folder = folder
        self.labeller = labeller
        self.names: dict[str, str] = {}  # by the path of the photo

    def add(self, image: str, labels: np.ndarray) -> None:
        """``labels`` are for the image upright."""
        source = Path(image).resolve()
        readable_stem = re.sub(r"[^\w.-]", "_", Path(image).stem[:60]).lstrip(".")
        name = f"{readable_stem}-{text_digest(file_stamp(str(source))[:4])[:8]}"
        copy = self.folder / "images" / f"{name}{Path(image).suffix}"
        with reporting_unwritable(copy):
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.unlink(missing_ok=True)
            try:
                os.link(source, copy)
            except OSError:  # it is on another file system
                shutil.copyfile(source, copy)
        mask = self.labeller.label_file(self.folder / "masks" / f"{name}.png", name)
        write_labels(labels, self.labeller.palette, mask)
        self.names[image] = name

    def dataset(self, photos: Iterable[str], use: str, metainfo: dict, pipeline: list) -> dict:
        """Return a data set of just these photos: an earlier attempt may have left more."""
        listing = f"{MODEL_LABELLED}-{use}.txt"
        with atomic_write(self.folder / listing) as stream:
            stream.write("\n".join(sorted(self.names[photo] for photo in photos)).encode())
        return {
            "type": "SceneDataset",
            "data_root": self.folder,
            "data_prefix": {"img_path": "images", "seg_map_path": "masks"},
            "ann_file": listing,
            "ignore_index": 255,
            "exif": "apply",
            "metainfo": metainfo,
            "pipeline": pipeline,
        }


DEFAULT_MINUTES = 20.0
LABELLING_SHARE = 0.35  # of the time
MIN_LABELLED_PHOTOS = 32  # however short the time is
MAX_AGREEMENT_PHOTOS = 32
MIN_TRUE_SHARE = 0.2  # of the training images, by repeating those that people labelled


def distill(
    model: PathLike,
    data: PathLike,
    photos: PathLike | Sequence[PathLike] = (),
    *,
    minutes: float | None = None,
    backbone: PathLike | None = None,
    fps: float | None = None,
    scale: str | None = None,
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
    """Train a small model on ``model``'s labels. The keywords are the command's flags.

    Args:
        data: A folder or zip of labelled images. Its unlabelled images are photos too.
        photos: Images or folders, with no labels.
    """
    options = {name: value for name, value in locals().items() if name not in ("model", "photos")}
    args = make_args(options.pop("data"), **options)
    if not args.data:
        raise InputError(f"distill needs a data folder, and {data} is a config")
    places = [*map(os.path.expanduser, [photos] if isinstance(photos, str | Path) else photos)]
    inputs = {"MODEL": last_name(model), "DATA": last_name(data)}
    if places or not args.resume:  # a resumed run has its own copies of them
        inputs["PHOTOS"] = text_digest(sorted(map(last_name, _list_photos(places))))[:16]
    folder = work_dir_for_data(args.data, args.work_dir, "_student")
    args = replace(args, work_dir=str(folder), planned_with=inputs)
    return run_training(args, partial(_plan_student, os.path.expanduser(model), places))


def _plan_student(model: str, places: Sequence[str], args: RunArgs) -> tuple[dict, DatasetIndex]:
    start = time.monotonic()
    minutes = args.minutes or DEFAULT_MINUTES
    spec = spec_named(args.backbone or "r18-fast")
    if args.fps and not args.backbone:
        spec = replace(default_spec(), may_grow=False)
    checkpoint = read_checkpoint(model)
    stored_parts(checkpoint)
    teacher = load_model(model)
    # Without a split of its own, every label trains: the teacher has most likely seen them all.
    index = index_data(args.scan_folders()[0], teacher.provenance, sides={"val": [], "train": []})
    class_map = ClassMap(teacher.classes, values_for(checkpoint, index), teacher.palette)

    photos = _unseen_photos(places, index)
    labels = ModelLabels(Path(str(args.work_dir), "model_labelled"), teacher)
    deadline = start + 60 * minutes * LABELLING_SHARE
    index.notes += _label_photos(teacher, photos, labels, deadline)
    photos = [photo for photo in photos if photo.sample.image in labels.names]
    index.notes.append(f"{len(photos)} photo(s) are model-labelled, in {labels.folder}")
    held = []
    if all(matches.same for matches in teacher.provenance.match(index.scored)):
        held = _photos_for_agreement(photos, index, teacher)
    taught = sorted(set(labels.names).difference(held))

    left = max(round(minutes - (time.monotonic() - start) / 60, 1), minutes / 2)
    options: dict = {"scaling": teacher.band_scaling, "extra_images": len(taught), "fps": args.fps}
    setup = setup_new_model(index, class_map, replace(spec, scale=args.scale), left, **options)
    config = build_config(index, class_map, setup)
    metainfo = config["data"]["metainfo"]
    if taught:
        times = MIN_TRUE_SHARE / (1 - MIN_TRUE_SHARE) * len(taught) / len(index.splits["train"])
        loader = config["train_dataloader"]
        true = dict(type="RepeatDataset", times=max(1, round(times)), dataset=loader["dataset"])
        predicted = labels.dataset(taught, "train", metainfo, config["train_pipeline"])
        loader["dataset"] = concatenated(true, predicted)
        config["taught_by"] = model_reference(model)
    if held:
        dataset = labels.dataset(held, "val", metainfo, config["scoring_pipeline"])
        config["val_dataloader"] = {"dataset": dataset}
        for key in ("val_cfg", "val_evaluator"):  # the base config's stand
            config.pop(key, None)
        config["reasons"]["Score"] = f"agreement with the teacher, on {len(held)} other photo(s)"
    return config, index


def _photos_for_agreement(
    photos: list[SampleStats], index: DatasetIndex, teacher: Predictor
) -> list[str]:
    """Whole groups of photos, of which neither the student nor its teacher sees any."""
    every = photos + index.splits["train"]
    is_new = [not matches.same for matches in teacher.provenance.match(photos)]
    groups = find_groups(every, index.group_names)
    groups = [group for group in groups if all(n < len(photos) and is_new[n] for n in group)]
    limit = min(MAX_AGREEMENT_PHOTOS, -(-len(photos) // FOLDS), len(photos) - 1)
    held: list[str] = []
    for group in sorted(groups, key=lambda group: every[group[0]].digest):
        if len(held) + len(group) <= limit:
            held += [every[number].sample.image for number in group]
    return held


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
    uses = index.file_uses()
    masks = {os.path.realpath(path) for path, use in uses.items() if use.role == "label"}
    paths = dict.fromkeys(unlabelled + _list_photos(places, index.notes))
    samples = [Sample(path, path, None) for path in paths if os.path.realpath(path) not in masks]
    photos, problems = read_sample_stats(samples)
    unreadable = [problem.path for problem in problems]
    index.notes += note_about(unreadable, "photo(s) cannot be read, and are left out")

    scored = index.splits["val"] + index.splits["test"]
    held = scored + [photo for photo in photos if photo.sample.image in held_paths]
    leaks = find_copies(photos, held)
    copies = [photos[number].sample.image for number in sorted(leaks)]
    index.notes += note_about(
        copies, "photo(s) are copies of validation or test images, and are left out"
    )
    known = leaks | find_copies(photos, index.splits["train"])
    return list({p.digest: p for number, p in enumerate(photos) if number not in known}.values())


def _label_photos(
    teacher: Predictor, photos: list[SampleStats], labels: ModelLabels, deadline: float
) -> list[str]:
    """Label as many as there is time for, and return notes on the others."""
    # In an order that leaves a fair sample if time runs out.
    paths = [photo.sample.image for photo in sorted(photos, key=lambda photo: photo.digest)]
    in_time = (
        (path, path)
        for number, path in enumerate(paths)
        if number < MIN_LABELLED_PHOTOS or time.monotonic() < deadline
    )
    failures = []
    teacher.fast = True
    for result in track(stream(teacher, in_time), "Labelling photos", len(paths)):
        if result.failure:
            failures.append(result.failure)
        else:
            labels.add(result.name, result.prediction.labels)
    done = len(failures) + len(labels.names)
    notes = note_about(failures, "photo(s) could not be labelled")
    return notes + note_about(paths[done:], "photo(s) are left out for want of --minutes")
