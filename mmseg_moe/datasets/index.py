"""Splitting a scanned data folder, which gives every file a fate."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmseg_moe.utils.errors import InputError

from .analysis.copies import find_copies
from .analysis.folds import FOLDS, FoldNames, draw_folds
from .analysis.hold_out import Sides, hold_out
from .analysis.sample_stats import SampleStats
from .folder_scan import FolderScan, scan_folder
from .io.file_listing import FileListing
from .io.masks import Author, Value
from .problems import DataProblem, note_about

SPLITS = ("train", "val", "test")
UNLABELLED = "have no labels"


@dataclass(frozen=True)
class DataOptions:
    """What the user says of the data, where it cannot speak for itself. See docs/own-data.md."""

    classes: Sequence[str] | None = None
    mask_values: Sequence[Sequence[Value]] | None = None
    void: Sequence[Value] = ()
    mask_suffix: str = ""
    images: str = ""
    exif: str = "auto"
    seed: int = 0
    empty: str = "ask"

    def dataset_settings(self) -> dict:
        """The arguments of a ``LabelledFolder`` that reads the data in this way."""
        keys = ("mask_suffix", "images", "exif", "seed")
        stated = [key for key in keys if getattr(self, key) != getattr(DataOptions, key)]
        return {key: getattr(self, key) for key in (*stated, "empty")}


class Fate(NamedTuple):
    """What becomes of a file.

    Attributes:
        role: ``'image'``, ``'label'`` or ``'other'``.
        use: An image's split, or ``'read'``, or ``'left out'``.
        reason: Why it is left out. It continues "These files ...".
    """

    role: str
    use: str
    reason: str = ""

    def __str__(self) -> str:
        text = f"{self.role}, {self.use}"
        return f"{text}, among those that {self.reason}" if self.reason else text


UNUSED = Fate("other", "left out", "are neither images nor labels in a known format")


@dataclass
class DatasetIndex:
    """A data folder, split. ``check``, the config, the data sets and the report all read it.

    Attributes:
        splits: The samples of ``train``, ``val`` and ``test``.
        left_out: For each image that is in no split, why.
        drew_split: Whether we held out the validation images.
        folds: Where the training images validate too, the fold of each, by its path.
        scored: The images that validate: those of ``val``, or else those that are in folds.
        notes: What the user should know before trusting a score.
    """

    root: Path
    options: DataOptions
    scan: FolderScan
    splits: dict[str, list[SampleStats]] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    drew_split: bool = False
    folds: dict[str, int] = field(default_factory=dict)
    scored: list[SampleStats] = field(default_factory=list)
    problems: list[DataProblem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def samples(self) -> list[SampleStats]:
        return [stats for split in SPLITS for stats in self.splits[split]]

    def sides(self) -> Sides | None:
        """The split that we drew, for a config to keep."""
        if not self.drew_split:
            return None
        return {
            side: [stats.sample.name for stats in self.splits[side] if not stats.model_labelled]
            for side in ("val", "train")
        }

    def fold_names(self) -> list[list[str]]:
        """The folds that we drew, for a config to keep."""
        train = [stats.sample for stats in self.splits["train"]]
        return [[s.name for s in train if self.folds[s.image] == fold] for fold in range(FOLDS)]

    def folds_by_digest(self) -> dict[str, int]:
        """Of the images that are scored in folds, for a checkpoint to keep."""
        return {s.digest[:8]: self.folds[s.sample.image] for s in self.scored if self.folds}

    def leave_out(self, samples: Sequence[SampleStats], reason: str) -> None:
        self.left_out.update({stats.sample.image: reason for stats in samples})
        for split, members in self.splits.items():
            self.splits[split] = [s for s in members if s.sample.image not in self.left_out]

    @cached_property
    def fates(self) -> dict[str, Fate]:
        """By the path of every file."""
        folder = self.scan.folder
        contents = self.scan.contents
        fates = dict.fromkeys(map(folder.path, folder.images + folder.others), UNUSED)
        fates.update(dict.fromkeys(folder.used, Fate("other", "read")))
        for path, reason in contents.left_out.items():
            fates[path] = Fate("label", "left out", reason)
        for sample in contents.samples:
            if sample.label and sample.label.path:
                fates[sample.label.path] = Fate("label", "read")
        for sample in contents.samples:
            fates[sample.image] = Fate("image", "left out", "have a problem")
        for path, reason in self.left_out.items():
            fates[path] = Fate("image", "left out", reason)
        for split, members in self.splits.items():
            fates.update({stats.sample.image: Fate("image", split) for stats in members})
        return fates

    def summary(self) -> list[str]:
        """The sums of the fates, in sentences."""
        counts = Counter(self.fates.values())
        found = sum(count for fate, count in counts.items() if fate.role == "image")
        train, val, test = (len(self.splits[split]) for split in SPLITS)
        uses = f"{train} train, {val} validate"
        if self.folds:
            uses = f"{train} train ({len(self.scored)} of them also validate, in folds)"
        lines = [
            f"Found {found} images in {self.root.resolve().name}: {uses}, "
            f"{test} test, and {found - train - val - test} are left out."
        ]
        for fate in sorted(counts):
            if fate.use == "left out" and fate.role != "other":
                paths = [path for path, own in self.fates.items() if own == fate]
                files = "image(s)" if fate.role == "image" else "label file(s)"
                lines += note_about(paths, f"{files} are left out, since they {fate.reason}")
        unused = [path for path, fate in self.fates.items() if fate == UNUSED]
        return lines + FileListing([], unused, []).notes()


def _settle_empty_labels(index: DatasetIndex) -> None:
    labels = [(stats, stats.sample.label) for stats in index.samples if not stats.model_labelled]
    empty = [
        stats
        for stats, label in labels
        if label and label.is_empty and label.author() is Author.PERSON
    ]
    if index.options.empty == "skip":
        index.leave_out(empty, "have no shapes")
    elif index.options.empty == "ask" and 2 * len(empty) > len(labels):
        cause = f"{len(empty)} of its {len(labels)} images have no shapes"
        remedy = (
            "Pass --empty background if there is nothing in them to label, or --empty skip if "
            "they are yet to be labelled (in a config, empty='skip')"
        )
        index.problems.append(DataProblem(index.root, cause, remedy))


def _leave_out_copies(index: DatasetIndex, split: str) -> None:
    members = index.splits[split]
    copies = find_copies(members, index.splits["train"])
    index.leave_out([members[number] for number in sorted(copies)], "are copies of training images")


def _hold_out_validation(index: DatasetIndex, sides: Sides | None) -> None:
    train = index.splits["train"]
    by_people = [stats for stats in train if not stats.model_labelled]
    held = hold_out(by_people, index.scan.related(by_people), index.options.seed, sides)
    index.splits["val"] = [by_people[number] for number in sorted(held)]
    images = {stats.sample.image for stats in index.splits["val"]}
    index.splits["train"] = [stats for stats in train if stats.sample.image not in images]
    index.drew_split = True
    if len(find_copies(index.splits["val"], index.splits["train"])) < len(held):
        _leave_out_copies(index, "val")


def _validate_in_folds(index: DatasetIndex, earlier: FoldNames) -> None:
    train = index.splits["train"]
    folds = draw_folds(train, index.scan.related(train), index.options.seed, earlier)
    if len(set(folds)) == 1:  # they are all copies of one photo, to which no model can be blind
        return _hold_out_validation(index, None)
    index.folds = {stats.sample.image: fold for stats, fold in zip(train, folds, strict=True)}
    by_people = [stats for stats in train if not stats.model_labelled]
    copies: list[str] = []  # where one long series had to be cut
    for fold in range(FOLDS):
        own = [stats for stats in by_people if index.folds[stats.sample.image] == fold]
        others = [stats for stats in train if index.folds[stats.sample.image] != fold]
        copies += [own[number].sample.image for number in sorted(find_copies(own, others))]
    if len(copies) == len(by_people):
        copies = []
    index.notes += note_about(copies, "image(s) only train, since another fold has their copies")
    unscored = set(copies)
    index.scored = [stats for stats in by_people if stats.sample.image not in unscored]


def _draw_validation(index: DatasetIndex, sides: Sides | None, folds: FoldNames | None) -> None:
    train = index.splits["train"]
    if all(stats.model_labelled for stats in train):
        index.notes.append("Every label is model-labelled, so there is no validation")
    elif len(train) < 2:
        cause = "it has only one image to train on, and one more is needed for validation"
        index.problems.append(DataProblem(index.root, cause, "Label more images"))
    elif folds is None:
        _hold_out_validation(index, sides)
    else:
        _validate_in_folds(index, folds)


def _note_resemblances(index: DatasetIndex) -> None:
    split_of = {id(stats): split for split in SPLITS for stats in index.splits[split]}
    samples = [stats for stats in index.scan.samples if id(stats) in split_of]
    splits = np.array([split_of[id(stats)] for stats in samples])
    pairs = index.scan.related(samples)
    pairs = np.concatenate([pairs, pairs[:, ::-1]])
    near_training = np.unique(pairs[splits[pairs[:, 1]] == "train", 0])
    if index.folds:
        folds = np.array([index.folds.get(stats.sample.image, -1) for stats in samples])[pairs]
        across = np.unique(pairs[(folds[:, 0] != folds[:, 1]) & (folds.min(1) >= 0), 0])
        index.notes += note_about(
            [samples[number].sample.image for number in across],
            "image(s) resemble images of other folds, which may flatter the model",
        )
    for split, name in (("val", "validation"), ("test", "test")):
        images = [samples[n].sample.image for n in near_training if splits[n] == split]
        index.notes += note_about(
            images, f"{name} image(s) resemble training images, which may flatter the model"
        )


def scan(
    data: str | Path,
    options: DataOptions,
    sides: Sides | None = None,
    for_training: bool = True,
    folds: FoldNames | None = None,
) -> DatasetIndex:
    """Read and split a folder or a zip. Its faults are in ``problems``, and are not raised.

    Args:
        sides: See ``hold_out``.
        for_training: If false, the images stay in the data's own splits, and none is held out.
        folds: Data without a validation split is dealt into folds, starting from these, which may
            be ``()``. With ``None``, a fifth is held out instead.
    """
    root = Path(data).expanduser()
    found = scan_folder(root, options.mask_suffix, options.images, options.exif)
    index = DatasetIndex(root, options, found, {split: [] for split in SPLITS})
    index.left_out.update(found.contents.images_left_out)
    index.problems += found.problems
    index.notes += found.contents.notes
    for stats in found.samples:
        index.splits["train" if stats.model_labelled else stats.sample.split or "train"].append(
            stats
        )
    index.notes += note_about(
        [stats.sample.name for stats in found.samples if stats.model_labelled],
        "label(s) are model-labelled: a model's uncorrected predictions, which only train",
    )
    _settle_empty_labels(index)
    if not index.samples:
        raise InputError(f"No image of {root} has any shapes")
    if not for_training:
        return index
    if not index.splits["train"]:  # the first split there is, whatever its name
        first = "val" if index.splits["val"] else "test"
        index.splits["train"] = index.splits[first]
        index.splits[first] = []

    _leave_out_copies(index, "val")
    if not index.splits["val"]:
        _draw_validation(index, sides, folds)
    index.scored = index.scored or index.splits["val"]
    _leave_out_copies(index, "test")
    _note_resemblances(index)
    return index


def scan_more(data: str | Path, options: DataOptions) -> DatasetIndex:
    """A further folder only trains, so that scores stay comparable with those without it."""
    index = scan(data, options, for_training=False)
    if index.splits["train"]:
        scored = index.splits["val"] + index.splits["test"]
        index.leave_out(scored, "are a further folder's validation or test images")
    index.splits = {"train": index.samples, "val": [], "test": []}
    return index
