"""Looking inside MMSeg's data sets and their wrappers."""

import os
from collections.abc import Iterator
from typing import Any

from mmengine.dataset import BaseDataset

SPLIT_NAMES = {"train": "training", "val": "validation"}
OUT_OF_FOLD = "the training images, each by a model that never saw it"


def inner_datasets(dataset: Any) -> Iterator[BaseDataset]:
    """The data sets inside any concatenating or repeating wrappers."""
    if hasattr(dataset, "datasets") or hasattr(dataset, "dataset"):
        for member in getattr(dataset, "datasets", None) or [dataset.dataset]:
            yield from inner_datasets(member)
    elif isinstance(dataset, BaseDataset):
        yield dataset


def scores_out_of_fold(dataset: Any) -> bool:
    """Whether a validation or test set is made of training images, in folds."""
    return bool(getattr(dataset, "folds", None))


def describe_split(dataset: Any) -> str:
    """Which data a score comes from, in words."""
    names = []
    for member in inner_datasets(dataset):
        split = getattr(member, "split", None)
        if scores_out_of_fold(member):
            names.append(OUT_OF_FOLD)
        elif split:
            names.append(
                "all the data" if split == "all" else f"the {SPLIT_NAMES.get(split, split)} split"
            )
        else:
            place = (
                member.ann_file
                if os.path.isfile(member.ann_file)
                else member.data_prefix.get("img_path", "")
            )
            names.append(os.path.relpath(place or ".", member.data_root or "."))
    return ", ".join(names) or type(dataset).__name__
