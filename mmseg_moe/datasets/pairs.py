"""Matching images with masks by name, dropping nothing in silence."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..files import read_text
from .images import IMAGE_SUFFIXES
from .problems import DataProblem


class Pair(NamedTuple):
    name: str
    image: str
    mask: str | None


def image_files(folder: str | Path) -> Iterator[str]:
    """Every image below ``folder``, sorted, less the hidden files that systems leave behind."""
    for parent, folders, files in os.walk(folder, followlinks=True):
        here = os.path.realpath(parent) + os.sep
        folders[:] = sorted(
            name
            for name in folders
            if not name.startswith((".", "__MACOSX"))
            and not here.startswith(os.path.realpath(os.path.join(parent, name)) + os.sep)  # a loop
        )
        for name in sorted(files):
            if name.lower().endswith(IMAGE_SUFFIXES) and not name.startswith("."):
                yield os.path.join(parent, name)


def _normal(name: str) -> str:
    return unicodedata.normalize("NFC", name.replace("\\", "/"))


def _tag(suffix: str) -> str:
    """What a suffix such as ``_mask.png`` adds to a name. Its extension is not binding."""
    return suffix.rpartition(".")[0] if "." in suffix else suffix


def _by_name(folder: str, suffix: str) -> dict[str, list[str]]:
    files, tag, prefix = defaultdict(list), _tag(suffix), os.path.join(folder, "")
    for path in image_files(folder):
        name = _normal(os.path.splitext(path.removeprefix(prefix))[0])
        if name.endswith(tag):
            files[name.removesuffix(tag)].append(path)
    return dict(files)


def _listed_names(split: str, known: dict, tag: str, problems: list[DataProblem]) -> list[str]:
    names: dict[str, None] = {}
    for number, line in enumerate(read_text(split).splitlines(), 1):
        name = _normal(line.strip()).removeprefix("./")
        if name not in known and name.lower().endswith(IMAGE_SUFFIXES):
            name = os.path.splitext(name)[0].removesuffix(tag)
        if name in names:
            problems.append(DataProblem(split, f"line {number} repeats {name!r}", "List it once"))
        elif name in known:
            names[name] = None
        elif name:
            cause = f"line {number}, {line.strip()[:80]!r}, names no image"
            problems.append(DataProblem(split, cause, "Give one image's name on each line"))
    return list(names)


def find_pairs(
    image_dir: str,
    mask_dir: str | None,
    split: str | None = None,
    *,
    image_suffix: str = "",
    mask_suffix: str = "",
) -> tuple[list[Pair], list[DataProblem]]:
    """Pair the images that ``split`` lists, or all of them, whatever their extensions."""
    images = _by_name(image_dir, image_suffix)
    masks = _by_name(mask_dir, mask_suffix) if mask_dir else {}
    if mask_dir and os.path.samefile(image_dir, mask_dir):
        mask_files = {path for paths in masks.values() for path in paths}
        images = {name: paths for name, paths in images.items() if mask_files.isdisjoint(paths)}
    problems: list[DataProblem] = []
    if split:
        names = _listed_names(split, images, _tag(image_suffix), problems)
    else:
        names = sorted(images)
        problems += [
            DataProblem(paths[0], f"it has no image in {image_dir}", "Add one, or remove the mask")
            for name, paths in masks.items()
            if name not in images
        ]
    pairs = []
    for name in names:
        if mask_dir and name not in masks:
            cause = f"it has no mask in {mask_dir}"
            problems.append(DataProblem(images[name][0], cause, "Add one, or remove the image"))
        elif twins := next((f for f in (images[name], masks.get(name, [])) if len(f) > 1), None):
            cause = f"{twins[1]} has the same name, so the pairing is ambiguous"
            problems.append(DataProblem(twins[0], cause, "Rename or remove one of them"))
        else:
            pairs.append(Pair(name, images[name][0], masks[name][0] if mask_dir else None))
    if not names and not problems:
        problems.append(DataProblem(split or image_dir, "it has no images", "Check the path"))
    return pairs, problems
