"""Which files `predict` reads, and what it calls their results."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from mmseg_moe.datasets.io.file_listing import FileListing, list_files
from mmseg_moe.datasets.io.masks import PREDICTED
from mmseg_moe.utils import InputError, say_notes

VIDEO_SUFFIXES = (".mp4", ".mov", ".avi", ".mkv", ".webm", ".m4v", ".mpg", ".mpeg", ".wmv")
OUTPUT_FOLDERS = ("masks", "overlays", "explain")


def is_video(path: str | Path) -> bool:
    return str(path).lower().endswith(VIDEO_SUFFIXES)


def _repeats(names: dict[Path, Path]) -> set[Path]:
    """Case is folded, as it is on macOS and Windows."""
    counts = Counter(str(name).casefold() for name in names.values())
    return {file for file, name in names.items() if counts[str(name).casefold()] > 1}


def _is_result(file: Path, source: Path, out: Path) -> bool:
    """One of our own, from an earlier run into the input folder."""
    folders = (Path(os.path.abspath(out / kind)) for kind in OUTPUT_FOLDERS)
    if not any(
        file.is_relative_to(f) and f.is_relative_to(source) and f != source for f in folders
    ):
        return False
    with file.open("rb") as stream:
        return is_video(file) or PREDICTED in stream.read(4096)


def find_inputs(inputs: Sequence[str | Path], out: Path) -> tuple[dict[Path, Path], list[str]]:
    """Each file with a distinct relative name, and the folders that could not be listed."""
    names: dict[Path, Path] = {}
    failures: list[str] = []
    for source in (Path(os.path.abspath(os.path.expanduser(item))) for item in inputs):
        if not source.exists():
            raise InputError(f"{source} does not exist")
        if not source.is_dir():
            names.setdefault(source, Path(source.name))
            continue
        found = list_files(source)
        failures += map(str, found.problems)
        unused = [path for path in found.others if not is_video(path)]
        say_notes(FileListing([], unused, []).notes())
        for file in map(Path, found.images + list(filter(is_video, found.others))):
            if not _is_result(file, source, out):
                names.setdefault(file, file.relative_to(source))
    if not names:
        raise InputError(
            "\n".join([*failures, f"There are no images in {', '.join(map(str, inputs))}"])
        )
    if _repeats(names):
        parent = os.path.commonpath([file.parent for file in names])
        names = {file: file.relative_to(parent) for file in names}
    return names, failures


def output_stems(names: dict[Path, Path]) -> dict[Path, Path]:
    stems = {file: name.with_suffix("") for file, name in names.items()}
    stems.update({file: names[file] for file in _repeats(stems)})  # a.jpg beside a.png
    folders = {str(folder).casefold() for stem in stems.values() for folder in stem.parents}
    for file in filter(is_video, names):  # its masks go in a folder: clip.mp4 beside clip/0.png
        if str(stems[file]).casefold() in folders:
            stems[file] = names[file]
    for number, file in enumerate(sorted(_repeats(stems)), 1):  # a.jpg beside a.JPG
        stems[file] = Path(f"{stems[file]}~{number}")
    clashes = _repeats(stems)
    if clashes:
        raise InputError(f"Rename one of these, whose outputs would collide: {sorted(clashes)}")
    return stems
