"""Labels that are probably wrong, each judged against the other images."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mmseg_moe.datasets.io.masks import IGNORE_INDEX

MIN_PATCHES = 8
MAX_REGIONS = 6000
MIN_PEERS = 3
MIN_MARGIN = 0.15


class DoubtfulLabel(NamedTuple):
    """In image ``number``, what is labelled ``label`` looks like ``likelier``."""

    strength: float
    number: int
    label: int
    likelier: int


def from_predictions(confusions: Sequence[np.ndarray]) -> list[DoubtfulLabel]:
    """A class that is mostly taken for another in one image, and seldom is elsewhere.

    Args:
        confusions: For each image, rows of a label, a prediction and their pixels.
    """
    classes = 1 + max((int(rows[:, :2].max()) for rows in confusions if len(rows)), default=0)
    totals = np.zeros((classes, classes))
    for rows in confusions:
        totals[rows[:, 0], rows[:, 1]] += rows[:, 2]
    doubts = []
    for number, rows in enumerate(confusions):
        for label, guess, pixels in rows[
            (rows[:, 0] != rows[:, 1]) & (rows[:, 2] > 0.005 * rows[:, 2].sum())
        ]:
            own = rows[rows[:, 0] == label]
            elsewhere = totals[label].sum() - own[:, 2].sum()
            right_elsewhere = totals[label, label] - own[own[:, 1] == label, 2].sum()
            if pixels > 0.6 * own[:, 2].sum() and right_elsewhere > 0.7 * elsewhere > 0:
                doubts.append(
                    DoubtfulLabel(float(pixels / rows[:, 2].sum()), number, int(label), int(guess))
                )
    return sorted(doubts, reverse=True)


class RegionFeatures:
    """For training images, whose labels a head learns by heart: a frozen backbone's mean feature
    for each class of each image, against the most alike in other images."""

    def __init__(self) -> None:
        self.paths: dict[int, str] = {}
        self._owners: list[tuple[int, int]] = []
        self._means: list[Tensor] = []

    def add(self, number: int, path: str, labels: np.ndarray, features: Tensor) -> None:
        if number in self.paths or len(self._owners) > MAX_REGIONS:
            return
        self.paths[number] = path
        for label, count in zip(*np.unique(labels, return_counts=True), strict=True):
            if label != IGNORE_INDEX and count >= MIN_PATCHES:
                self._owners.append((number, int(label)))
                self._means.append(features[torch.from_numpy(labels == label)].float().mean(0))

    def doubts(self) -> list[DoubtfulLabel]:
        if not self._means:
            return []
        means = torch.stack(self._means)
        numbers, labels = torch.tensor(self._owners).T
        means = F.normalize(means - means.mean(0))
        likeness = (means @ means.T).masked_fill(numbers[:, None] == numbers, -1)
        known = [k for k in labels.unique().tolist() if (labels == k).sum() > MIN_PEERS]
        if len(known) < 2:
            return []
        scores = torch.stack(
            [likeness[:, labels == k].topk(MIN_PEERS).values.mean(1) for k in known], 1
        )
        doubts = []
        for (number, label), row in zip(self._owners, scores, strict=True):
            margin = float(row.max() - row[known.index(label)]) if label in known else 0
            if margin > MIN_MARGIN:
                doubts.append(DoubtfulLabel(margin, number, label, known[int(row.argmax())]))
        return sorted(doubts, reverse=True)
