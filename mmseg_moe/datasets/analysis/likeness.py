"""Guessing which images are related, from their thumbnails and their names.

A fixed camera or a microscope makes distinct images that look alike. So a guess may keep images
on one side of a split, or nominate them for ``copies`` to compare. It never removes one.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.fft import dctn
from scipy.spatial import KDTree

from .sample_stats import THUMBNAIL, SampleStats

RELATED = 0.93  # a correlation of thumbnails
NEIGHBOURS = 6
SYMMETRIES = range(8)
_ROBOFLOW_SUFFIX = re.compile(r"\.rf\.[0-9a-zA-Z]{8,}$")
_AUGMENTATION = re.compile(
    r"([ _-]+(aug(mented)?|[hv]?flip(ped)?|mirror(ed)?|rot(ated?)?|crop(ped)?"
    r"|blur(red)?|noisy?e?|bright(ness)?|copy)([ _-]?\d+)?)+$",
    re.IGNORECASE,
)


class SimilarPair(NamedTuple):
    """Two indices. ``symmetry`` is the one that makes the first image most like the second."""

    first: int
    second: int
    correlation: float
    symmetry: int


def apply_symmetry(pixels: np.ndarray, symmetry: int, axes: tuple[int, int] = (0, 1)) -> np.ndarray:
    """One of the eight flips and quarter turns. 0 changes nothing."""
    return np.rot90(np.flip(pixels, axes[0]) if symmetry >= 4 else pixels, symmetry % 4, axes)


def _unit_thumbnails(samples: Sequence[SampleStats]) -> np.ndarray:
    pictures = np.stack([stats.thumbnail for stats in samples]).astype(np.float32)
    pictures -= pictures.mean(1, keepdims=True)
    pictures /= np.maximum(np.linalg.norm(pictures, axis=1, keepdims=True), 1e-6)
    return pictures.reshape(-1, THUMBNAIL, THUMBNAIL)


def _signatures(pictures: np.ndarray) -> np.ndarray:
    """Nine numbers that no flip or quarter turn changes, so that a tree can find candidates."""
    low = np.abs(dctn(pictures, axes=(1, 2), norm="ortho")[:, :4, :4])
    rows, columns = np.triu_indices(4)
    return (low + low.swapaxes(1, 2))[:, rows[1:], columns[1:]]


def similar_pairs(
    first: Sequence[SampleStats], second: Sequence[SampleStats], min_correlation: float
) -> Iterator[SimilarPair]:
    """Each of ``first`` with its nearest in ``second``, in time that grows as n log n."""
    by_digest = {stats.digest: index for index, stats in enumerate(second)}
    for index, stats in enumerate(first):
        if stats.digest in by_digest:
            yield SimilarPair(index, by_digest[stats.digest], 1.0, 0)
    distinct = list(by_digest.values())
    ours = _unit_thumbnails(first)
    theirs = _unit_thumbnails([second[index] for index in distinct])
    ranks = list(range(1, min(NEIGHBOURS, len(theirs)) + 1))
    nearest = KDTree(_signatures(theirs)).query(_signatures(ours), k=ranks, eps=0.5)[1]
    for start in range(0, len(ours), 512):
        block = ours[start : start + 512]
        candidates = nearest[start : start + 512]
        views = np.stack([apply_symmetry(block, symmetry, (1, 2)) for symmetry in SYMMETRIES], -1)
        rivals = theirs[candidates].reshape(*candidates.shape, -1)
        scores = rivals @ views.reshape(len(block), -1, 8)
        best = scores.max(2)
        symmetries = scores.argmax(2)
        for row, column in np.argwhere(best > min_correlation).tolist():
            other = distinct[candidates[row, column]]
            symmetry = symmetries.item(row, column)
            yield SimilarPair(start + row, other, best.item(row, column), symmetry)


def source_names(samples: Sequence[SampleStats]) -> list[str]:
    """For each image, the name of the photo that it was made from by augmentation, or its own.

    ``leaf_rot_1`` is taken to come from ``leaf`` only if there is such an image, since
    ``black_rot_1`` comes from no ``black``.
    """
    names = [_ROBOFLOW_SUFFIX.sub("", stats.sample.name) for stats in samples]
    known = set(names)
    by_basename = {name.rpartition("/")[2]: name for name in names}
    sources = []
    for name in names:
        source = _AUGMENTATION.sub("", name)
        says_augmented = "aug" in name[len(source) :].lower()
        if source not in known:
            elsewhere = by_basename.get(source.rpartition("/")[2])
            source = elsewhere or (source if says_augmented else name)
        sources.append(source)
    return sources


def natural_order(name: str) -> list:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def numbered_series(names: Sequence[str]) -> list[list[str]]:
    """The names that differ only in their last number, in order."""
    series: dict[str, set[str]] = {}
    for name in names:
        series.setdefault(re.sub(r"\d+(\D*)$", r"#\1", name), set()).add(name)
    return [sorted(members, key=natural_order) for members in series.values()]


def _neighbouring_frames(
    samples: Sequence[SampleStats], index_of: dict[str, int]
) -> Iterator[tuple[int, int]]:
    """Photos are numbered too, so a series counts only where its neighbours look alike."""
    pictures = _unit_thumbnails(samples).reshape(len(samples), -1)
    shuffled = np.random.default_rng(0).permutation(len(samples))
    of_strangers = float(np.quantile((pictures * pictures[shuffled]).sum(1), 0.4))
    for series in numbered_series(list(index_of)):
        order = [index_of[name] for name in series]
        steps = (pictures[order[1:]] * pictures[order[:-1]]).sum(1)
        gain = (steps - of_strangers) / max(1 - of_strangers, 1e-3)
        is_video = len(steps) >= 3 and np.median(gain) > 0.35 and np.median(steps) > 0.5
        close = (gain > 0.1) if is_video else (gain > 0.7) & (steps > 0.8)
        yield from (pair for pair, linked in zip(pairwise(order), close, strict=True) if linked)


def look_alike_pairs(
    samples: Sequence[SampleStats], sources: Sequence[str]
) -> list[tuple[int, int]]:
    """Return the indices of images that look alike, or that are neighbouring frames of a video."""
    first_of_source = {source: index for index, source in reversed(list(enumerate(sources)))}
    pairs = [(pair.first, pair.second) for pair in similar_pairs(samples, samples, RELATED)]
    return pairs + list(_neighbouring_frames(samples, first_of_source))
