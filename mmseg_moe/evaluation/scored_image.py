"""What a score and a report need of each scored image: its counts, regions and doubtful labels."""

import os
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from mmseg_moe.datasets.io.masks import IGNORE_INDEX
from mmseg_moe.datasets.transforms.resize import resize_labels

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
    chosen = dict(found=labelled[is_found], missed=labelled[~is_found], false=predicted[is_false])
    return {name: np.bincount(own["label"], minlength=classes) for name, own in chosen.items()}


PICTURE_SIDE = 360


def full_path(path: str) -> str:
    """Processes may spell the data's folder differently. An image that is a link keeps its name."""
    return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))


def picture_size(height: int, width: int) -> tuple[int, int]:
    scale = PICTURE_SIDE / max(height, width)
    return max(1, round(height * scale)), max(1, round(width * scale))


class ScoredImage(NamedTuple):
    """One image's result.

    Attributes:
        confusion: Rows of a label, a prediction and their pixels.
        size: That of the maps in ``packed``.
        labelled, predicted: The regions of each map: see ``find_regions``.
    """

    path: str
    confusion: np.ndarray
    size: tuple[int, int]
    packed: bytes
    full_size: tuple[int, ...]
    labelled: np.ndarray
    predicted: np.ndarray

    @classmethod
    def of(cls, sample: Any, classes: int, void: int) -> "ScoredImage":
        labels, guesses = (part.data[0].long() for part in (sample.gt_sem_seg, sample.pred_sem_seg))
        labels = labels.to(guesses.device)
        labels = labels.masked_fill(labels == void, classes)
        runs = Runs.of(labels, guesses)
        counts = np.bincount(runs.labels * classes + runs.predictions, runs.lengths)
        counts = counts[: classes * classes].astype(np.int64)
        pairs = np.flatnonzero(counts)
        size = picture_size(*labels.shape)
        small = np.stack([resize_labels(part.cpu().numpy(), size) for part in (labels, guesses)])
        small[small == classes] = max(IGNORE_INDEX, classes)
        confusion = np.stack([*np.divmod(pairs, classes), counts[pairs]], 1)
        packed = zlib.compress(small.astype(np.uint16).tobytes(), 1)
        return cls(
            path=full_path(sample.img_path),
            confusion=confusion,
            size=size,
            packed=packed,
            full_size=tuple(labels.shape),
            labelled=find_regions(runs, runs.labels, runs.predictions, classes),
            predicted=find_regions(runs, runs.predictions, runs.labels, classes),
        )

    def counts(self, classes: int) -> np.ndarray:
        """3×K, as ``count_pixels`` gives."""
        labels, predictions, pixels = self.confusion.T
        correct = np.bincount(labels, pixels * (labels == predictions), classes)
        totals = [np.bincount(values, pixels, classes) for values in (predictions, labels)]
        return np.stack([correct, *totals]).astype(np.int64)

    def maps(self) -> np.ndarray:
        """The labels and the prediction, reduced."""
        return np.frombuffer(zlib.decompress(self.packed), np.uint16).reshape(2, *self.size)

    @property
    def error(self) -> float:
        """The percentage of labelled pixels that are wrong."""
        label, guess, pixels = self.confusion.T
        return 100 * float(pixels[label != guess].sum() / max(pixels.sum(), 1))


CONTRADICTED_SHARE = 0.7
MAX_USUAL_RATE = 0.5
NO_OVERLAP_WEIGHT = 1.5  # a model that errs usually still gets a part right
MAX_DOUBTED_SHARE = 0.2  # of the images
MIN_DOUBTED = 6


class DoubtfulLabel(NamedTuple):
    """In image ``number``, what is labelled ``label`` looks like ``likelier``.

    ``box`` is the place, as in ``REGION``.
    """

    strength: float
    number: int
    label: int
    likelier: int
    box: list[int]


def _surprises(regions: Sequence[np.ndarray]) -> Iterator[tuple[float, int, np.void]]:
    """The regions that the other map contradicts, where it seldom does so to their peers.

    Peers are the other regions of that class, that are at least a third as large.
    """
    numbers = np.repeat(np.arange(len(regions)), [len(own) for own in regions])
    every = np.concatenate(regions)
    for label in np.unique(every["label"]):
        order = np.flatnonzero(every["label"] == label)
        order = order[np.argsort(every["pixels"][order])]
        pixels = every["pixels"][order].astype(float)
        is_contradicted = every["rival_pixels"][order] > CONTRADICTED_SHARE * pixels
        so_far = np.concatenate([[0], is_contradicted.cumsum()])
        for place in np.flatnonzero(is_contradicted):
            first = np.searchsorted(pixels, pixels[place] / 3)
            # The region itself counts as half of one, so that few peers are no proof.
            rate = (so_far[-1] - so_far[first] - 0.5) / (len(pixels) - first)
            if rate < MAX_USUAL_RATE:
                region = every[order[place]]
                rival_share = region["rival_pixels"] / pixels[place]
                strength = -np.log(rate) * np.log(pixels[place]) * rival_share
                if not region["agreed"]:
                    strength *= NO_OVERLAP_WEIGHT
                yield float(strength), int(numbers[order[place]]), region


def from_predictions(
    labelled: Sequence[np.ndarray], predicted: Sequence[np.ndarray]
) -> list[DoubtfulLabel]:
    """The most doubtful images, in order, each with its most doubtful region.

    A labelled region may have the wrong class, and a predicted one may have been left unlabelled.

    Args:
        labelled, predicted: Each image's regions, by a model that has not trained on it.
    """
    doubts = [
        DoubtfulLabel(strength, number, int(r["label"]), int(r["rival"]), r["box"].tolist())
        for strength, number, r in _surprises(labelled)
    ]
    doubts += [
        DoubtfulLabel(strength, number, int(r["rival"]), int(r["label"]), r["box"].tolist())
        for strength, number, r in _surprises(predicted)
    ]
    strongest = {doubt.number: doubt for doubt in sorted(doubts)}
    limit = max(MIN_DOUBTED, int(MAX_DOUBTED_SHARE * len(labelled)))
    return sorted(strongest.values(), reverse=True)[:limit]
