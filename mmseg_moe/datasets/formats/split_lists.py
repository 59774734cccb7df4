"""``train.txt``, ``val.txt`` and ``test.txt``, or CSV files of those names, beside any labels."""

import csv
import os
from collections import defaultdict
from collections.abc import Sequence
from itertools import dropwhile, zip_longest

from ..io.file_listing import IMAGE_SUFFIXES, normalize_path
from ..problems import DataProblem, note_about
from ..samples import FoundSamples
from .export_folder import ExportFolder, basename, parents, path_endings, stem
from .split_names import SPLITS

MAX_LINE = 10_000
LIST_FOLDERS = ("imagesets/segmentation", "splits", "imagesets")


def _find_lists(folder: ExportFolder) -> dict[str, str]:
    """Each split's list, with training's first."""
    lists: dict[str, str] = {}
    names = folder.ending(".txt", ".csv")
    for name in sorted(
        names, key=lambda name: (name[-1] in "vV", "segmentation" not in name.lower())
    ):
        split = SPLITS.get(stem(basename(name)).lower())
        at_top = name.count("/") <= folder.shared_depth
        if split and (at_top or "/".join(parents(name)).lower().endswith(LIST_FOLDERS)):
            lists.setdefault(split, name)
    if list(lists) == ["train"] and lists["train"].lower().endswith(".csv"):
        return {}  # alone, it is more likely a table about some of the images
    return {split: lists[split] for split in ("train", "val", "test") if split in lists}


def _cells(line: str) -> list[str]:
    line = line[:MAX_LINE]  # a table may go on with a whole mask's code
    row = next(csv.reader([line], delimiter=max(",;\t", key=line.count), skipinitialspace=True))
    return [cell.strip() for cell in row]


def _spellings(line: str) -> list[str]:
    """A line may hold another machine's path, an extension, or a mask's path after the image's."""
    spellings = []
    for text in (line, line.split()[0], *_cells(line)):
        name = normalize_path(text).strip('"')
        if name.lower().endswith(IMAGE_SUFFIXES):
            name = os.path.splitext(name)[0]
        spellings += path_endings(name)
    return spellings


def _column_of_names(lines: list[str], known: set[str]) -> list[str]:
    """Return the column that names the most images, less its title. pandas' index has no title."""

    def names_an_image(cell: str) -> bool:
        return bool(cell) and not known.isdisjoint(_spellings(cell))

    def merit(column: Sequence[str]) -> tuple:
        named = [*filter(names_an_image, column)]
        is_index = column[0].lower() in ("", "index", "unnamed: 0")
        return not is_index and len(named), not "".join(named).isdecimal()

    columns: list = [*zip_longest(*map(_cells, lines), fillvalue="")]
    column: Sequence[str] = max(columns, key=merit, default=[""])
    return [cell for cell in dropwhile(lambda cell: not names_an_image(cell), column) if cell]


def apply_split_lists(
    folder: ExportFolder, found: FoundSamples, formats: Sequence[str]
) -> list[str]:
    """Give the listed samples their splits, and take out those that the lists pass over.

    Args:
        formats: Each sample's format. One that no list mentions was added after they were made.

    Returns:
        The images that were taken out.
    """
    lists = _find_lists(folder)
    samples = found.samples
    by_ending = defaultdict(list)
    for index, sample in enumerate(samples if lists else ()):
        for ending in path_endings(sample.name):
            by_ending[ending].append(index)
    image_stems = {stem(basename(name)) for name in folder.images} if lists else set()

    listed: dict[int, str] = {}
    for split, name in lists.items():
        folder.used.add(folder.path(name))
        unknown = []
        repeated = []
        lines = [line.strip() for line in folder.text(name).splitlines() if line.strip(" \t,;")]
        if name.lower().endswith(".csv"):
            lines = _column_of_names(lines, image_stems)
        if not lines and split != "test":
            found.notes.append(f"{folder.path(name)} names no image")
        for line in lines:
            spellings = _spellings(line)
            matches = next((by_ending[text] for text in spellings if text in by_ending), [])
            matches = [index for index in matches if samples[index].split == split] or matches
            if len(matches) > 1:
                cause = f"{line!r} may be {samples[matches[0]].name} or {samples[matches[1]].name}"
                found.problems.append(DataProblem(folder.path(name), cause, "Give its folder too"))
            elif not matches and image_stems.isdisjoint(spellings) and split != "test":
                unknown.append(line[:80])
            elif matches and listed.setdefault(matches[0], split) != split:
                repeated.append(line)
        found.notes += note_about(unknown, f"line(s) of {folder.path(name)} name no image")
        remark = f"image(s) are in an earlier list too, so not in {split}"
        found.notes += note_about(repeated, remark)

    has_own_splits = len({sample.split for sample in samples}) > 1
    listed_formats = {formats[index] for index in listed}
    # A competition's train.csv may list only some images, and its test.csv none with labels.
    may_be_partial = lists.get("train", "").lower().endswith(".csv") and len({*listed.values()}) < 2
    lists_are_whole = "train" in listed.values() and not may_be_partial
    found.samples = []
    passed_over = []
    for index, sample in enumerate(samples):
        if index in listed:
            found.samples.append(sample._replace(split=listed[index]))
        elif not listed or (has_own_splits and sample.split):
            found.samples.append(sample)
        elif lists_are_whole and formats[index] in listed_formats:
            passed_over.append(sample.image)
        else:
            found.samples.append(sample._replace(split="train"))
    return passed_over
