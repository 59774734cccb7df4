"""The index of a command's data: every image of every folder once, with its split and its group."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from mmseg_moe.utils import InputError

from .analysis.groups import FOLDS, group_names
from .analysis.sample_stats import SampleStats
from .folder_scan import FolderScan
from .io.file_listing import FileListing
from .io.masks import Author
from .problems import DataProblem, note_about

SPLITS = ("train", "val", "test")
UNLABELLED = "have no labels"
FoldNames = Sequence[Sequence[str]]
Sides = Mapping[str, Sequence[str]]


class FileUse(NamedTuple):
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


UNUSED = FileUse("other", "left out", "are neither images nor labels in a known format")


def image_paths(samples: Iterable[SampleStats]) -> list[str]:
    return [stats.sample.image for stats in samples]


@dataclass
class DatasetIndex:
    """A command builds it once. The plan, the data sets and the score all read it.

    Attributes:
        scans: The folders. The first alone decides what is scored.
        splits: The samples of ``train``, ``val`` and ``test``.
        group_names: The group name of each image that has one. Like the next two, it is by path.
        folds: Where the training images validate too, the fold that each must not train.
        left_out: For each image that is in no split, why.
        scored: The images that validate: those of ``val``, or else those that are in folds.
        drew_split: Whether we chose the validation images, where the data names none.
    """

    scans: list[FolderScan]
    splits: dict[str, list[SampleStats]]
    group_names: dict[str, str]
    folds: dict[str, int] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    scored: list[SampleStats] = field(default_factory=list)
    drew_split: bool = False
    problems: list[DataProblem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __deepcopy__(self, memo: dict) -> "DatasetIndex":
        """mmengine copies the config of a data set, which is how the index is handed on."""
        return self

    @property
    def scan(self) -> FolderScan:
        return self.scans[0]

    @property
    def root(self) -> Path:
        return self.scan.root

    @property
    def samples(self) -> list[SampleStats]:
        return [stats for split in SPLITS for stats in self.splits[split]]

    def from_folder(self, number: int, samples: Iterable[SampleStats]) -> list[SampleStats]:
        """Return those of ``samples`` that one of the folders gave."""
        in_folder = set(map(id, self.scans[number].samples))
        return [stats for stats in samples if id(stats) in in_folder]

    def stored_split(self) -> dict:
        """Return the ``folds`` or ``sides`` by which a config keeps the split that we drew."""
        train = self.from_folder(0, self.splits["train"])
        if self.folds:
            folds: list[list[str]] = [[] for _ in range(FOLDS)]
            for stats in self.scan.samples:
                if stats.sample.image in self.folds:
                    folds[self.folds[stats.sample.image]].append(stats.sample.name)
            return {"folds": folds}
        if not (self.drew_split and any(not stats.model_labelled for stats in train)):
            return {}
        sides = {"val": self.splits["val"], "train": train}
        return {"sides": {side: [s.sample.name for s in sides[side]] for side in sides}}

    def leave_out(self, samples: Iterable[SampleStats], reason: str) -> None:
        samples = list(samples)
        self.left_out.update(dict.fromkeys(image_paths(samples), reason))
        gone = set(map(id, samples))
        for members in (*self.splits.values(), self.scored):
            members[:] = [stats for stats in members if id(stats) not in gone]

    def file_uses(self) -> dict[str, FileUse]:
        """Return what becomes of every file, by its path."""
        uses = {}
        for scan in self.scans:
            folder = scan.folder
            uses.update(dict.fromkeys(map(folder.path, folder.images + folder.others), UNUSED))
            uses.update(dict.fromkeys(folder.used, FileUse("other", "read")))
            for path, reason in scan.contents.left_out.items():
                uses[path] = FileUse("label", "left out", reason)
            for sample in scan.contents.samples:
                if sample.label and sample.label.path:
                    uses[sample.label.path] = FileUse("label", "read")
            for sample in scan.contents.samples:
                uses[sample.image] = FileUse("image", "left out", "have a problem")
        for path, reason in self.left_out.items():
            uses[path] = FileUse("image", "left out", reason)
        for split, members in self.splits.items():
            uses.update(dict.fromkeys(image_paths(members), FileUse("image", split)))
        return uses

    def summary(self, with_counts: bool = True) -> list[str]:
        """Return sentences on how many images there are, how they are used, and what is assumed."""
        uses = self.file_uses()
        found = sum(use.role == "image" for use in uses.values())
        train, val, test = (len(self.splits[split]) for split in SPLITS)
        counts = f"{train} train, {val} validate"
        if self.folds:
            counts = f"{train} train ({len(self.scored)} of them also validate, in folds)"
        folders = ", ".join(scan.root.resolve().name for scan in self.scans)
        rest = f"{test} test, and {found - train - val - test} are left out"
        lines = [f"Found {found} images in {folders}: {counts}, {rest}."]
        if not with_counts:
            lines.clear()
        paths_by_use = defaultdict(list)
        for path, use in uses.items():
            paths_by_use[use].append(path)
        for use, paths in sorted(paths_by_use.items()):
            if use.use == "left out" and use.role != "other":
                files = "image(s)" if use.role == "image" else "label file(s)"
                lines += note_about(paths, f"{files} are left out, since they {use.reason}")
        lines += FileListing([], paths_by_use[UNUSED], []).notes()
        lines += note_about(
            [stats.sample.name for stats in self.samples if stats.model_labelled],
            "label(s) are model-labelled: a model's uncorrected predictions, which only train",
        )
        names = sorted(set(self.group_names.values()))
        lines += note_about(names, "named groups of images are each kept whole")
        return lines + [note for scan in self.scans for note in scan.notes] + self.notes


def _author(stats: SampleStats) -> Author:
    assert stats.sample.label
    return stats.sample.label.author()


def _settle_empty_labels(index: DatasetIndex) -> None:
    by_people = [stats for stats in index.samples if not stats.model_labelled]
    empty = [stats for stats in by_people if stats.sample.label and stats.sample.label.is_empty]
    empty = [stats for stats in empty if _author(stats) is Author.PERSON]
    if index.scan.options.empty == "skip":
        index.leave_out(empty, "have no shapes")
    elif index.scan.options.empty == "ask" and 2 * len(empty) > len(by_people):
        cause = f"{len(empty)} of its {len(by_people)} images have no shapes"
        remedy = (
            "Pass --empty background if there is nothing in them to label, or --empty skip if "
            "they are yet to be labelled (in a config, empty='skip')"
        )
        index.problems.append(DataProblem(index.root, cause, remedy))
    if not index.samples:
        raise InputError(f"No image of {index.root} has any shapes")


def index_folder(scan: FolderScan) -> DatasetIndex:
    """Index one folder, in the data's own splits. An image that has none is a training image."""
    index = DatasetIndex([scan], {split: [] for split in SPLITS}, group_names(scan))
    index.left_out.update(scan.contents.images_left_out)
    index.problems += scan.problems
    for stats in scan.samples:
        split = "train" if stats.model_labelled else stats.sample.split
        index.splits[split or "train"].append(stats)
    _settle_empty_labels(index)
    suggested = [s for s in index.samples if s.model_labelled and _author(s) is Author.SUGGESTED]
    index.leave_out(suggested, "are suggestions that nobody has corrected and saved")
    index.scored = list(index.splits["val"])
    return index


def require_group_names(index: DatasetIndex) -> None:
    """Refuse a ``--group-by`` that names no group, since the user relies on it."""
    rule = index.scan.options.group_by
    if rule and not index.group_names:
        example = index.scan.folder.name(index.scan.samples[0].sample.image)
        raise InputError(
            f"--group-by {rule} finds no groups in {index.root}. It takes `folder`, where images "
            f"lie in subfolders, or a regular expression that is found in paths such as {example}."
        )
