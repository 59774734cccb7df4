"""What a score and a report need of each scored image, in a few kilobytes."""

import os
import zlib
from typing import Any, NamedTuple

import numpy as np

from mmseg_moe.datasets.io.masks import IGNORE_INDEX
from mmseg_moe.datasets.transforms.resize import resize_labels

from .regions import Runs, find_regions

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
