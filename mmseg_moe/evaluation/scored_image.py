"""What a score and a report need of each scored image: its counts and its regions."""

import os
import zlib
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array

from mmseg_moe.datasets.io.masks import IGNORE_INDEX
from mmseg_moe.datasets.transforms.resize import resize_labels
from mmseg_moe.models.segmentors.lean_encoder_decoder import LOSS_STRIDE
from mmseg_moe.ops.banded_logits import of_sample, softmax
from mmseg_moe.ops.regions import Runs

from .operating_points import MIN_PIXELS, count_points
from .pixel_counts import hausdorff_distances

# `agreed` counts the pixels to which the other map gives the same class. `rival` is the class that
# it gives most of the rest, on `rival_pixels`. `box` is the left, top, right and bottom pixel.
REGION = np.dtype(
    [(name, np.int32) for name in ("label", "pixels", "agreed", "rival", "rival_pixels")]
    + [("box", np.int32, 4)]
)


def _boxes(runs: Runs, region_of: np.ndarray, width: int) -> np.ndarray:
    order = np.argsort(region_of, kind="stable")
    firsts = np.flatnonzero(np.diff(region_of[order], prepend=-1))
    rows, lefts = np.divmod(runs.starts[order], width)
    rights = lefts + runs.lengths[order] - 1
    corners = [np.minimum.reduceat(x, firsts) for x in (lefts, rows)]
    corners += [np.maximum.reduceat(x, firsts) for x in (rights, rows)]
    return np.stack(corners, 1)


def find_regions(runs: Runs, side: int, void: int, width: int) -> np.ndarray:
    """A ``REGION`` for each in the runs' labels, on ``side`` 0, or in their predictions, on 1.

    Pixels that are labelled ``void`` are not counted.
    """
    own = runs.values[side]
    other = runs.values[1 - side]
    region_of = runs.regions(own)
    lengths = np.where(runs.values[0] == void, 0, runs.lengths)
    regions = np.zeros(region_of.max() + 1, REGION)
    regions["label"][region_of] = own
    regions["pixels"] = np.bincount(region_of, lengths)
    regions["agreed"] = np.bincount(region_of, lengths * (own == other))
    regions["box"] = _boxes(runs, region_of, width)
    disagreement = coo_array((lengths * (own != other), (region_of, other))).tocsr().tocoo()
    rising = np.argsort(disagreement.data, kind="stable")  # so that the largest is written last
    regions["rival"][disagreement.row[rising]] = disagreement.col[rising]
    regions["rival_pixels"][disagreement.row[rising]] = disagreement.data[rising]
    return regions[regions["pixels"] >= MIN_PIXELS]


PICTURE_SIDE = 360


def full_path(path: str) -> str:
    """Processes may spell the data's folder differently. An image that is a link keeps its name."""
    return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))


def picture_size(height: int, width: int) -> tuple[int, int]:
    scale = PICTURE_SIDE / max(height, width)
    return max(1, round(height * scale)), max(1, round(width * scale))


def _cross_entropy(sample: Any, labels: np.ndarray, void: int) -> tuple[float, int]:
    probabilities = sample.get("sampled_probabilities")
    if probabilities is None and "seg_logits" in sample:
        probabilities = softmax(of_sample(sample).read(0, 2**31)[::LOSS_STRIDE, ::LOSS_STRIDE])
    if probabilities is None:
        return 0, 0
    right = probabilities.cpu().numpy()[labels != void, labels[labels != void]]
    return -float(np.log(right.clip(1e-12)).sum()), len(right)


class ScoredImage(NamedTuple):
    """One image's result.

    Attributes:
        confusion: Rows of a label, a prediction and their pixels.
        size: That of the maps in ``packed``.
        labelled, predicted: The regions of each map: see ``find_regions``.
        points: See ``count_points``.
        distances: In a test, the ``hausdorff_distances``.
        loss: The sum of the cross-entropy over evenly spaced pixels, and their number.
    """

    path: str
    confusion: np.ndarray
    size: tuple[int, int]
    packed: bytes
    full_size: tuple[int, ...]
    labelled: np.ndarray
    predicted: np.ndarray
    points: dict
    distances: dict[int, float]
    loss: tuple[float, int]

    @classmethod
    def of(cls, sample: Any, classes: int, void: int, is_test: bool = False) -> "ScoredImage":
        maps = (sample.gt_sem_seg, sample.pred_sem_seg)
        labels, guesses = (part.data[0].short().cpu().numpy() for part in maps)
        labels = np.where(labels == void, classes, labels)
        runs = Runs.of(labels, guesses)
        counts = np.bincount(runs.values[0] * classes + runs.values[1], runs.lengths)
        counts = counts[: classes * classes].astype(np.int64)
        pairs = np.flatnonzero(counts)
        size = picture_size(*labels.shape)
        small = np.stack([resize_labels(part, size) for part in (labels, guesses)])
        small[small == classes] = max(IGNORE_INDEX, classes)
        confusion = np.stack([*np.divmod(pairs, classes), counts[pairs]], 1)
        packed = zlib.compress(small.astype(np.uint16).tobytes(), 1)
        likeliest = sample.get("likeliest_object")
        return cls(
            path=full_path(sample.img_path),
            confusion=confusion,
            size=size,
            packed=packed,
            full_size=tuple(labels.shape),
            labelled=find_regions(runs, 0, classes, labels.shape[1]),
            predicted=find_regions(runs, 1, classes, labels.shape[1]),
            points=count_points(labels, runs, likeliest, classes, sample.get("object_stride", 1)),
            distances=hausdorff_distances(labels, guesses, classes) if is_test else {},
            loss=_cross_entropy(sample, labels[::LOSS_STRIDE, ::LOSS_STRIDE], classes),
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
