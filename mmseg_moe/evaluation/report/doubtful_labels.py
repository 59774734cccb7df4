"""The labels that a model contradicts in a way that is unusual for their class."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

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
