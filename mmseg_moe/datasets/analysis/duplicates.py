"""Which images show the same thing: copies, augmented copies, and neighbouring frames."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from scipy.fft import dctn
from scipy.ndimage import rotate
from scipy.spatial import KDTree

from .sample_stats import THUMBNAIL, SampleStats

# Correlations of thumbnails. Saving again, resizing and relighting stay above the first.
COPY, RELATED = 0.99, 0.93
DERIVED, TILTED = 0.5, 0.75  # enough where the names say so too
NEIGHBOURS = 6
_AUGMENTED = re.compile(
    r"(\.rf\.[0-9a-zA-Z]{8,}|[ _-]+(aug(mented)?|[hv]?flip(ped)?|mirror(ed)?|rot(ated?)?|crop(ped)?"
    r"|blur(red)?|noisy?e?|bright(ness)?|copy)([ _-]?\d+)?)+$",
    re.IGNORECASE,
)


def _unit(facts: Sequence[SampleStats]) -> np.ndarray:
    pictures = np.stack([item.thumbnail for item in facts]).astype(np.float32)
    pictures -= pictures.mean(1, keepdims=True)
    pictures /= np.maximum(np.linalg.norm(pictures, axis=1, keepdims=True), 1e-6)
    return pictures.reshape(-1, THUMBNAIL, THUMBNAIL)


def _signatures(pictures: np.ndarray) -> np.ndarray:
    """Nine numbers that no flip or quarter turn changes, so that a tree can find candidates."""
    low = np.abs(dctn(pictures, axes=(1, 2), norm="ortho")[:, :4, :4])
    rows, columns = np.triu_indices(4)
    return (low + low.swapaxes(1, 2))[:, rows[1:], columns[1:]]


def _alike(
    first: Sequence[SampleStats], second: Sequence[SampleStats], least: float
) -> Iterator[tuple[int, int]]:
    """Pairs of indices, in time that grows as n log n."""
    same = {item.digest: index for index, item in enumerate(second)}
    yield from ((i, same[item.digest]) for i, item in enumerate(first) if item.digest in same)
    distinct, ours = list(same.values()), _unit(first)
    theirs = _unit([second[index] for index in distinct])
    ranks = range(1, min(NEIGHBOURS, len(theirs)) + 1)
    nearest = KDTree(_signatures(theirs)).query(_signatures(ours), k=list(ranks), eps=0.5)[1]
    for start in range(0, len(ours), 512):
        block, candidates = ours[start : start + 512], nearest[start : start + 512]
        turns = [np.rot90(side, k, (1, 2)) for side in (block, block[:, ::-1]) for k in range(4)]
        views = np.stack(turns, -1).reshape(len(block), -1, 8)
        scores = (theirs[candidates].reshape(*candidates.shape, -1) @ views).max(2)
        for row, column in np.argwhere(scores > least).tolist():
            yield start + row, distinct[candidates[row, column]]


def _likeness_at_any_angle(ours: np.ndarray, theirs: np.ndarray) -> float:
    """Within the middle disc, which no rotation cuts or fills."""
    disc = np.hypot(*(np.indices(ours.shape) - (THUMBNAIL - 1) / 2)) < 0.4 * THUMBNAIL
    tilts = (rotate(ours, angle, reshape=False, order=1) for angle in range(0, 90, 6))
    views = [np.rot90(side, k)[disc] for t in tilts for side in (t, t[::-1]) for k in range(4)]
    with np.errstate(invalid="ignore", divide="ignore"):
        return float(np.nan_to_num(np.corrcoef(theirs[disc], views)[0, 1:]).max())


def _derived(
    first: Sequence[SampleStats], second: Sequence[SampleStats], least: float
) -> Iterator[tuple[int, int]]:
    """Pairs whose names, in whatever folders, show an augmented copy and its source or sibling."""
    by_source: dict[str, list[int]] = {}
    for index, item in enumerate(second):
        by_source.setdefault(source_name(item).rpartition("/")[2], []).append(index)
    for i, item in enumerate(first):
        for j in by_source.get(source_name(item).rpartition("/")[2], [])[:NEIGHBOURS]:
            if any(source_name(one) != one.sample.name for one in (item, second[j])):
                ours, theirs = _unit([item, second[j]])
                turns = (np.rot90(side, k) for side in (ours, ours[::-1]) for k in range(4))
                upright = max(float((turn * theirs).sum()) for turn in turns)
                if upright > least or _likeness_at_any_angle(ours, theirs) > TILTED:
                    yield i, j


def _similar_labels(first: SampleStats, second: SampleStats) -> bool:
    """A fixed camera's pictures differ only in the things that are labelled."""
    if first.mask is None or second.mask is None:
        return True
    a, b = (np.sort(m.counts / m.counts.sum())[::-1] for m in (first.mask, second.mask))
    count = min(len(a), len(b))
    extra = max(a[count:].sum(), b[count:].sum())
    return extra < 1e-4 and bool(np.allclose(a[:count], b[:count], rtol=0.1, atol=2e-4))


def copies(
    first: Sequence[SampleStats], second: Sequence[SampleStats], least: float = COPY
) -> set[int]:
    """The indices in ``first`` of images that ``second`` has too, identical or nearly."""
    if not first or not second:
        return set()
    return {
        i
        for i, j in _alike(first, second, least)
        if first[i].digest == second[j].digest or _similar_labels(first[i], second[j])
    } | {i for i, _ in _derived(first, second, DERIVED)}


def natural_order(name: str) -> list:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def source_name(item: SampleStats) -> str:
    """The name of the photo that an augmented copy was made from."""
    return _AUGMENTED.sub("", item.sample.name)


def _frames(facts: Sequence[SampleStats]) -> Iterator[tuple[int, int]]:
    """Photos are numbered too, so a series counts only where neighbours look alike."""
    series: dict[str, dict[str, int]] = {}
    for index, item in enumerate(facts):
        name = source_name(item)
        series.setdefault(re.sub(r"\d+(\D*)$", r"#\1", name), {}).setdefault(name, index)
    everything = _unit(facts).reshape(len(facts), -1)
    shuffled = np.random.default_rng(0).permutation(len(facts))
    strangers = float(np.quantile((everything * everything[shuffled]).sum(1), 0.4))
    for members in series.values():
        order = [members[name] for name in sorted(members, key=natural_order)]
        steps = (everything[order[1:]] * everything[order[:-1]]).sum(1)
        gain = (steps - strangers) / max(1 - strangers, 1e-3)
        video = len(steps) >= 3 and np.median(gain) > 0.35 and np.median(steps) > 0.5
        close = (gain > 0.1) if video else (gain > 0.7) & (steps > 0.8)
        yield from (pair for pair, linked in zip(pairwise(order), close, strict=True) if linked)


def links(facts: Sequence[SampleStats]) -> list[tuple[int, int]]:
    """Pairs of images that should stay on one side of a split."""
    first_of: dict[str, int] = {}
    named = [(i, first_of.setdefault(source_name(item), i)) for i, item in enumerate(facts)]
    named += _derived(facts, facts, -1)
    return [(i, j) for i, j in (*named, *_alike(facts, facts, RELATED), *_frames(facts)) if i != j]
