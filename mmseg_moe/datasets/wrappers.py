"""Looking inside MMSeg's data sets and their wrappers."""

import os
from collections.abc import Iterator
from typing import Any

from mmengine.dataset import BaseDataset

SPLIT_NAMES = {"train": "training", "val": "validation"}


def inner_datasets(dataset: Any) -> Iterator[BaseDataset]:
    """The data sets inside any concatenating or repeating wrappers."""
    if hasattr(dataset, "datasets") or hasattr(dataset, "dataset"):
        for member in getattr(dataset, "datasets", None) or [dataset.dataset]:
            yield from inner_datasets(member)
    elif isinstance(dataset, BaseDataset):
        yield dataset


def describe_split(dataset: Any) -> str:
    """Which data a score comes from, in words."""
    names = []
    for member in inner_datasets(dataset):
        split = getattr(member, "split", None)
        if split == "all" or (split == "val" and getattr(member, "folds", None)):
            names.append("all the data")
        elif split:
            names.append(f"the {SPLIT_NAMES.get(split, split)} split")
        else:
            place = member.data_prefix.get("img_path", "")
            if os.path.isfile(member.ann_file or ""):
                place = member.ann_file
            names.append(os.path.relpath(place or ".", member.data_root or "."))
    return ", ".join(names) or type(dataset).__name__
