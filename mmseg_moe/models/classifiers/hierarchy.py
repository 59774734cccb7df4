"""Hierarchy files, and two ways to make one."""

import json
from collections.abc import Sequence
from pathlib import Path
from unicodedata import normalize

import numpy as np

from mmseg_moe.layers.mediation import class_groups
from mmseg_moe.utils import InputError, read_text


def read_hierarchy(path: str | Path) -> dict[str, list[str]]:
    """Read ``{"superclass": ["class", ...], ...}``."""

    def without_repeats(pairs: list[tuple]) -> dict:
        if len(dict(pairs)) < len(pairs):
            raise InputError(f"{path} names a superclass twice")
        return dict(pairs)

    try:
        content = json.loads(read_text(path), object_pairs_hook=without_repeats)
    except (OSError, json.JSONDecodeError) as error:
        raise InputError(
            f"Cannot read the hierarchy file {path}: {error}\n`mmseg-moe superclasses` writes one."
        ) from error
    if not isinstance(content, dict) or not all(
        isinstance(members, list) and all(isinstance(name, str) for name in members)
        for members in content.values()
    ):
        raise InputError(f'{path} should hold {{"superclass": ["class", ...], ...}}')
    return {key: [normalize("NFC", name) for name in names] for key, names in content.items()}


def cluster_confusions(confusion: np.ndarray, classes: Sequence[str], count: int) -> dict:
    """Group the classes that a model mistakes for each other, by spectral clustering (§4.1)."""
    from sklearn.cluster import SpectralClustering  # slow to import

    if not 2 <= count < len(classes):
        raise InputError(f"Ask for 2 to {len(classes) - 1} superclasses, not {count}")
    rates = confusion / np.maximum(confusion.sum(1, keepdims=True), 1)
    affinity = rates + rates.T + 1e-4  # the constant keeps the graph connected
    np.fill_diagonal(affinity, 0)
    labels = SpectralClustering(count, affinity="precomputed", random_state=0).fit_predict(affinity)
    return {
        f"cluster{number}": [classes[i] for i in np.flatnonzero(labels == label).tolist()]
        for number, label in enumerate(dict.fromkeys(labels))
    }


def split_by_ancestor(is_a: str | Path, classes: Sequence[str], ancestor: str) -> dict:
    """Split WordNet ids in two, given ImageNet's file of ``PARENT CHILD`` lines (§4.1)."""
    children: dict[str, list[str]] = {}
    for number, line in enumerate(read_text(is_a).splitlines(), 1):
        words = line.split()
        if len(words) == 2:
            children.setdefault(words[0], []).append(words[1])
        elif words:
            raise InputError(f"{is_a}, line {number}: expected PARENT CHILD")
    below = set()
    pending = [ancestor]
    while pending:
        node = pending.pop()
        if node not in below:
            below.add(node)
            pending += children.get(node, [])
    groups = {
        ancestor: [name for name in classes if name in below],
        "rest": [name for name in classes if name not in below],
    }
    class_groups(groups, classes)
    return groups
