"""Connected regions, and an operating point. It needs numpy alone: `export` copies this file."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np


class Runs(NamedTuple):
    """The stretches of each row over which no map changes. They are few, so work is quick.

    Attributes:
        values: For each map, its value in each run.
        touching: 2×N, the numbers of the runs that share a side.
    """

    starts: np.ndarray
    lengths: np.ndarray
    values: list[np.ndarray]
    touching: np.ndarray

    @classmethod
    def of(cls, *maps: np.ndarray) -> "Runs":
        height, width = maps[0].shape
        changes = np.ones((height, width), bool)
        changes[:, 1:] = np.any([labels[:, 1:] != labels[:, :-1] for labels in maps], 0)
        starts = np.flatnonzero(changes)
        follows = np.flatnonzero(starts % width)
        pairs = [[follows, follows - 1]]
        # Runs of adjacent rows touch if, and only if, one starts above or below the other.
        for places in (starts - width, starts + width):
            inside = np.flatnonzero((places >= 0) & (places < height * width))
            pairs.append([inside, np.searchsorted(starts, places[inside], "right") - 1])
        values = [labels.flat[starts].astype(np.int64) for labels in maps]
        return cls(starts, np.diff(starts, append=height * width), values, np.hstack(pairs))

    def regions(self, values: np.ndarray) -> np.ndarray:
        """Return the number of each run's region: equal values whose pixels share sides."""
        pairs = self.touching[:, values[self.touching[0]] == values[self.touching[1]]]
        roots = np.arange(len(values))
        while pairs.size:
            roots[pairs.max(0)] = pairs.min(0)
            while (roots != roots[roots]).any():
                roots = roots[roots]
            pairs = roots[pairs]
            pairs = pairs[:, pairs[0] != pairs[1]]
        return np.unique(roots, return_inverse=True)[1]


def with_thresholds(probabilities: Any, thresholds: Any) -> Any:
    """Return scores, in which a class that reaches its threshold wins, and one below it loses.

    Both are arrays or tensors, with the classes last. A class without a threshold has NaN.
    """
    return probabilities + 1.0 * (probabilities >= thresholds) - 1.0 * (probabilities < thresholds)


def without_small_regions(labels: np.ndarray, test_cfg: Mapping) -> np.ndarray:
    """A region under its class's ``min_areas`` becomes ``background``, or its largest neighbour."""
    if not test_cfg.get("min_areas"):
        return labels
    runs = Runs.of(labels)
    (values,) = runs.values
    regions = runs.regions(values)
    areas = np.bincount(regions, runs.lengths)[regions]
    is_small = areas < np.array(test_cfg["min_areas"])[values]
    if test_cfg.get("background") is not None:
        was_background = values == test_cfg["background"]
        values[is_small] = test_cfg["background"]
        is_small &= was_background
    pairs = np.hstack([runs.touching, runs.touching[::-1]])
    pairs = pairs[:, np.argsort(areas[pairs[1]], kind="stable")]  # the largest is written last
    while (borders := is_small[pairs[0]] & ~is_small[pairs[1]]).any():
        taken = np.full(len(values), -1)
        taken[regions[pairs[0, borders]]] = values[pairs[1, borders]]
        values = np.where(taken[regions] < 0, values, taken[regions])
        is_small &= taken[regions] < 0
    return values.astype(labels.dtype).repeat(runs.lengths).reshape(labels.shape)
