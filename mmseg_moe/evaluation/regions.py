"""The connected regions of an image's labels and of its prediction, and how the two overlap."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

MIN_PIXELS = 16  # anything smaller is a speck
FOUND_SHARE = 0.5
FALSE_SHARE = 0.1
# `agreed` counts the pixels to which the other map gives the same class. `rival` is the class that
# it gives most of the rest, on `rival_pixels`. `box` is the left, top, right and bottom pixel.
REGION = np.dtype(
    [(name, np.int32) for name in ("label", "pixels", "agreed", "rival", "rival_pixels")]
    + [("box", np.int32, 4)]
)


class Runs(NamedTuple):
    """The stretches of each row over which neither map changes. They are few, so work is quick."""

    starts: np.ndarray
    lengths: np.ndarray
    labels: np.ndarray
    predictions: np.ndarray
    width: int

    @classmethod
    def of(cls, labels: Tensor, predictions: Tensor) -> "Runs":
        """Of two H×W maps, on any device."""
        changes = (labels != labels.roll(1, 1)) | (predictions != predictions.roll(1, 1))
        changes[:, 0] = True
        places = changes.flatten().nonzero()[:, 0]
        starts = places.cpu().numpy()
        values = (x.flatten()[places].cpu().numpy() for x in (labels, predictions))
        lengths = np.diff(starts, append=labels.numel())
        return cls(starts, lengths, next(values), next(values), labels.shape[1])


def _region_of_each_run(runs: Runs, values: np.ndarray) -> np.ndarray:
    """Two runs of adjacent rows touch if, and only if, one starts above or below the other."""
    numbers = np.arange(len(values))
    size = runs.starts[-1] + runs.lengths[-1]
    follows = runs.starts % runs.width > 0
    pairs = [np.stack([numbers[follows], numbers[follows] - 1])]
    for places in (runs.starts - runs.width, runs.starts + runs.width):
        inside = (places >= 0) & (places < size)
        neighbours = np.searchsorted(runs.starts, places[inside], "right") - 1
        pairs.append(np.stack([numbers[inside], neighbours]))
    edges = np.concatenate(pairs, 1)
    edges = edges[:, values[edges[0]] == values[edges[1]]]
    graph = coo_array((np.ones(edges.shape[1], bool), edges), shape=(len(values),) * 2)
    return connected_components(graph, directed=False)[1]


def _boxes(runs: Runs, region_of: np.ndarray) -> np.ndarray:
    order = np.argsort(region_of, kind="stable")
    firsts = np.flatnonzero(np.diff(region_of[order], prepend=-1))
    rows, lefts = np.divmod(runs.starts[order], runs.width)
    rights = lefts + runs.lengths[order] - 1
    corners = [np.minimum.reduceat(x, firsts) for x in (lefts, rows)]
    corners += [np.maximum.reduceat(x, firsts) for x in (rights, rows)]
    return np.stack(corners, 1)


def find_regions(runs: Runs, own: np.ndarray, other: np.ndarray, void: int) -> np.ndarray:
    """A ``REGION`` for each in ``own``, which is the runs' labels or their predictions.

    A region's pixels share sides. Those that are labelled ``void`` are not counted.
    """
    region_of = _region_of_each_run(runs, own)
    lengths = np.where(runs.labels == void, 0, runs.lengths)
    regions = np.zeros(region_of.max() + 1, REGION)
    regions["label"][region_of] = own
    regions["pixels"] = np.bincount(region_of, lengths)
    regions["agreed"] = np.bincount(region_of, lengths * (own == other))
    regions["box"] = _boxes(runs, region_of)
    disagreement = coo_array((lengths * (own != other), (region_of, other))).tocsr().tocoo()
    rising = np.argsort(disagreement.data, kind="stable")  # so that the largest is written last
    regions["rival"][disagreement.row[rising]] = disagreement.col[rising]
    regions["rival_pixels"][disagreement.row[rising]] = disagreement.data[rising]
    return regions[regions["pixels"] >= MIN_PIXELS]


def count_regions(labelled: np.ndarray, predicted: np.ndarray, classes: int) -> dict:
    """For each class: the labelled regions that are found or missed, and the false predictions."""
    is_found = labelled["agreed"] >= FOUND_SHARE * labelled["pixels"]
    is_false = predicted["agreed"] < FALSE_SHARE * predicted["pixels"]
    chosen = {
        "found": labelled[is_found],
        "missed": labelled[~is_found],
        "false": predicted[is_false],
    }
    return {name: np.bincount(own["label"], minlength=classes) for name, own in chosen.items()}
