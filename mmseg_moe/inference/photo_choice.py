"""Choosing the photos that are most worth labelling."""

import math

import numpy as np
from scipy.spatial.distance import cdist

from mmseg_moe.datasets.analysis.sample_stats import THUMBNAIL
from mmseg_moe.datasets.io.masks import count_codes

LOOK_SIDE = 8
LOOK_WEIGHT = 0.5
MAX_DISTANCES = 20_000_000  # beyond that, an evenly spaced part of the photos speaks for all


def describe_photo(labels: np.ndarray, thumbnail: np.ndarray, classes: int) -> np.ndarray:
    """A vector of its predicted classes' shares, and of its coarse look."""
    present, pixels = count_codes(labels)
    shares = np.bincount(present, pixels / pixels.sum(), 256)[:classes]
    look = thumbnail.reshape(LOOK_SIDE, THUMBNAIL // LOOK_SIDE, LOOK_SIDE, -1).mean((1, 3)).ravel()
    look -= look.mean()
    return np.concatenate([np.sqrt(shares), LOOK_WEIGHT * look / max(np.linalg.norm(look), 1e-6)])


def choose_photos(doubts: np.ndarray, descriptors: np.ndarray, count: int) -> list[int]:
    """Each in turn is the one that brings the doubtful photos nearest to a chosen one.

    So the choices differ from each other, and a lone odd photo counts for less than a common kind.

    Args:
        doubts: How unsure the model is of each photo.
    """
    part = slice(None, None, math.ceil(len(doubts) ** 2 / MAX_DISTANCES))
    distances = cdist(descriptors, descriptors[part]).astype(np.float32)
    to_nearest = np.full(distances.shape[1], distances.max())
    chosen: list[int] = []
    for _ in range(min(count, len(doubts))):
        gains = np.maximum(to_nearest - distances, 0) @ doubts[part]
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        to_nearest = np.minimum(to_nearest, distances[chosen[-1]])
    return chosen
