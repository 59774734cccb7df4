"""Recognising how a folder of images and masks is laid out."""

from itertools import product
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError

IMAGE_FOLDERS = ("images", "img_dir", "imgs", "img", "JPEGImages")
MASK_FOLDERS = ("masks", "ann_dir", "annotations", "labels", "SegmentationClass")
SPLIT_NAMES = {"train": ("train", "training"), "val": ("val", "validation", "valid")}
LIST_FOLDERS = ("ImageSets/Segmentation", "splits", ".")


class Split(NamedTuple):
    """Paths relative to the data root. ``names`` is a split list."""

    images: str
    masks: str
    names: str | None = None


def _existing(root: Path, relative: str) -> str | None:
    """The path as it is spelled on disk, whatever its case."""
    path = root
    for part in Path(relative).parts:
        entries = sorted(path.iterdir()) if path.is_dir() else []
        match = next((entry for entry in entries if entry.name.lower() == part.lower()), None)
        if match is None:
            return None
        path = match
    return path.relative_to(root).as_posix()


def _first_split(root: Path, candidates: list[tuple[str, str]]) -> Split | None:
    for candidate in candidates:
        if (images := _existing(root, candidate[0])) and (masks := _existing(root, candidate[1])):
            return Split(images, masks)
    return None


def find_splits(root: Path) -> tuple[Split, Split | None]:
    """The training split, and the validation split if there is one."""
    folders = list(product(IMAGE_FOLDERS, MASK_FOLDERS))
    found = {}
    for split, names in SPLIT_NAMES.items():
        candidates = [(name, f"{name}annot") for name in names]
        for name, (images, masks) in product(names, folders):
            candidates += [(f"{images}/{name}", f"{masks}/{name}")]
            candidates += [(f"{name}/{images}", f"{name}/{masks}")]
        found[split] = _first_split(root, candidates)
    if found["train"]:
        return found["train"], found["val"]
    if flat := _first_split(root, folders):
        for folder in LIST_FOLDERS:
            train, val = (_existing(root, f"{folder}/{split}.txt") for split in SPLIT_NAMES)
            if train:
                return flat._replace(names=train), flat._replace(names=val) if val else None
        return flat, None
    raise InputError(
        f"{root} has no layout that I know. Expected images/ and masks/ (or img_dir/ and "
        "ann_dir/), either holding the files or holding train/ and val/."
    )
