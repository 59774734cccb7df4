"""The index of a command's data: every image of every folder once, with its split and its group.

``index_folder`` takes a folder as it is, ``split_for_training`` settles what validates, and
``add_folders`` joins further folders to that.
"""

import copy
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from mmseg_moe.utils import InputError

from .analysis.copies import find_copies
from .analysis.groups import FOLDS, deal_folds, find_groups, group_names, label_values
from .analysis.sample_stats import SampleStats
from .folder_scan import FolderScan
from .io.file_listing import FileListing
from .io.masks import Author
from .problems import DataProblem, note_about
from .provenance import Provenance, blind_fold, labellers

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


def _paths(samples: Iterable[SampleStats]) -> list[str]:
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
        self.left_out.update(dict.fromkeys(_paths(samples), reason))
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
            uses.update(dict.fromkeys(_paths(members), FileUse("image", split)))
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


def _leave_out_copies(index: DatasetIndex, split: str) -> None:
    members = index.splits[split]
    copies = find_copies(members, index.splits["train"])
    index.leave_out([members[number] for number in sorted(copies)], "are copies of training images")


def _deal(
    index: DatasetIndex, samples: list[SampleStats], stored: FoldNames, seen: Provenance
) -> dict[str, int]:
    """An image keeps its fold in the config, or else that of the expert that is blind to it."""
    fold_of_name = {name: fold for fold, names in enumerate(stored) for name in names}
    settled = {}
    for stats, matches in zip(samples, seen.match(samples), strict=True):
        fold = fold_of_name.get(stats.sample.name, blind_fold(matches.same))
        if fold is not None:
            settled[stats.sample.image] = fold
    groups = find_groups(samples, index.group_names)
    return deal_folds(samples, groups, index.scan.options.seed, settled)


def _hold_out(
    index: DatasetIndex, samples: list[SampleStats], sides: Sides | None, seen: Provenance
) -> None:
    """Move one fold to validation. It is of images that no parent of the model has seen."""
    train = index.splits["train"]
    stored: list[Sequence[str]] = []
    if sides:
        stored = [sides["val"], *(sides["train"][start :: FOLDS - 1] for start in range(FOLDS - 1))]
    else:
        pairs = zip(samples, seen.match(samples), strict=True)
        samples = [stats for stats, matches in pairs if not matches.same]
    folds = _deal(index, samples, stored, Provenance())

    def split_off(fold: int) -> tuple[list[SampleStats], list[SampleStats]]:
        held = [stats for stats in train if folds.get(stats.sample.image) == fold]
        return [stats for stats in train if folds.get(stats.sample.image) != fold], held

    def merit(fold: int) -> tuple:
        """Training must keep every class that it can, and then validation should have them."""
        kept, held = split_off(fold)
        return bool(held), len(label_values(kept)), len(label_values(held))

    kept, held = split_off(0 if sides else max(range(FOLDS), key=merit))
    if kept:
        index.splits.update(train=kept, val=held)
        index.scored = list(held)


def split_for_training(
    index: DatasetIndex,
    seen: Provenance,
    folds: FoldNames | None = None,
    sides: Sides | None = None,
) -> DatasetIndex:
    """Settle what validates. The data's own validation split stands, if it has one.

    Args:
        seen: What the weights that the run starts from have seen.
        folds: Otherwise the images are dealt into folds, starting from these, which may be ``()``.
        sides: Without ``folds``, one fold is held out. These names keep their sides. If they
            have none in ``val``, nothing is held out.
    """
    require_group_names(index)
    if not index.samples:
        raise InputError(
            f"{index.root} holds only suggestions. Correct each in LabelMe, and save it."
        )
    if not index.splits["train"]:  # the first split there is, whatever its name
        first = "val" if index.splits["val"] else "test"
        index.splits["train"] = index.splits[first]
        index.splits[first] = []
    _leave_out_copies(index, "val")
    index.scored = list(index.splits["val"])
    by_people = [stats for stats in index.splits["train"] if not stats.model_labelled]
    index.drew_split = not index.scored
    if by_people and not index.scored and (not sides or sides["val"]):
        if len(index.splits["train"]) < 2:
            cause = "it has only one image to train on, and one more is needed for validation"
            index.problems.append(DataProblem(index.root, cause, "Label more images"))
        elif folds is None:
            _hold_out(index, by_people, sides, seen)
        else:
            dealt = _deal(index, by_people, folds, seen)
            if len(set(dealt.values())) > 1:  # no model can be blind to the only group
                index.folds = dealt
                index.scored = by_people
    _leave_out_copies(index, "test")
    _leave_out_leaking_predictions(index)
    return index


def _leave_out_leaking_predictions(index: DatasetIndex) -> None:
    """A model's labels pass on what it learnt, so it must not have trained on a scored image."""
    scored = index.scored + index.splits["test"]
    records = labellers(index.splits["train"])
    leaks = {
        record: any(map(record.with_pixels_of, scored))
        or (not record.is_complete and index.drew_split and bool(scored))
        for record in set(records.values())
    }
    index.leave_out(
        [s for s in index.splits["train"] if s.model_labelled and leaks[records[s.sample.image]]],
        "are uncorrected predictions of a model that may have trained on the scored images",
    )


def _take_corrections(index: DatasetIndex, more: list[SampleStats]) -> list[SampleStats]:
    """Put a later label in the place of an earlier one, and return the images that are new."""
    earlier = defaultdict(list)
    for stats in index.samples:
        earlier[stats.digest, stats.size].append(stats)
    new = []
    repeated = []
    corrections = {}
    for stats in more:
        same = earlier.get((stats.digest, stats.size), [])
        if not same:
            new.append(stats)
        elif stats.model_labelled or any(s.label_digest == stats.label_digest for s in same):
            repeated.append(stats)
        else:
            corrections[id(same[0])] = stats
            replaced = dict.fromkeys(_paths(same), "are labelled again in a later folder")
            index.left_out.update(replaced)
            index.leave_out(same[1:], "are labelled again in a later folder")
            for table in (index.folds, index.group_names):
                if same[0].sample.image in table:
                    table[stats.sample.image] = table[same[0].sample.image]  # type: ignore[assignment]
    index.leave_out(repeated, "are in an earlier folder too")
    for members in (*index.splits.values(), index.scored):
        members[:] = [corrections.get(id(stats), stats) for stats in members]
    return new


def add_folders(first: DatasetIndex, scans: Sequence[FolderScan]) -> DatasetIndex:
    """Return an index with further folders. They only train, so the scored images stay the same."""
    if not scans:
        return first
    fields = {name: copy.copy(value) for name, value in vars(first).items()}
    fields["splits"] = {split: list(members) for split, members in first.splits.items()}
    index = DatasetIndex(**fields)
    for scan in scans:
        more = index_folder(scan)
        index.scans.append(scan)
        index.problems += more.problems
        index.left_out.update(more.left_out)
        index.group_names.update(more.group_names)
        new = _take_corrections(index, more.samples)
        if more.splits["train"]:
            held = set(map(id, more.splits["val"] + more.splits["test"]))
            reason = "are a further folder's validation or test images"
            index.leave_out([stats for stats in new if id(stats) in held], reason)
            new = [stats for stats in new if id(stats) not in held]
        index.splits["train"] += new
    if index.folds:  # an image must not train the expert that scores its group
        train = index.splits["train"]
        for group in find_groups(train, index.group_names):
            paths = _paths(train[number] for number in group)
            fold = next((index.folds[path] for path in paths if path in index.folds), None)
            if fold is not None:
                index.folds.update({path: index.folds.get(path, fold) for path in paths})
    _leave_out_leaking_predictions(index)
    return index
