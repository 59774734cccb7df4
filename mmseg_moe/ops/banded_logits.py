"""Logits that are worked out a band of rows at a time, and so never exist at full size."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .geometry import bilinear, bilinear_axis
from .regions import with_thresholds, without_small_regions

BAND_ELEMENTS = 2**20  # a larger band leaves the cache
GPU_BAND_ELEMENTS = 2**26  # a band must outweigh its kernel launches


class BandedLogits(NamedTuple):
    """A height×width×classes map. ``read(start, stop)`` gives those rows of it.

    Attributes:
        features: The backbone's mean features, for each window that has been run so far.
    """

    height: int
    width: int
    classes: int
    read: Callable[[int, int], Tensor]
    on_gpu: bool = False
    features: Sequence[Tensor] = ()


def stored(logits: Tensor) -> BandedLogits:
    """Wrap a K×h×w tensor."""
    table = logits.permute(1, 2, 0).float().contiguous()
    height, width, classes = table.shape
    return BandedLogits(height, width, classes, lambda top, end: table[top:end], table.is_cuda)


def of_sample(sample: Any) -> BandedLogits:
    """Wrap MMSeg's ``seg_logits``, which for a single channel are probabilities."""
    logits = sample.seg_logits.data
    return stored(logits.logit(1e-7) if len(logits) == 1 else logits)


def resized(source: BandedLogits, size: Sequence[int], align_corners: bool) -> BandedLogits:
    height, width = size
    if (height, width) == source[:2]:
        return source
    axis = bilinear_axis(source.height, height, align_corners)

    def read(start: int, stop: int) -> Tensor:
        if stop - start == height:
            whole = source.read(0, source.height).permute(2, 0, 1)[None]
            return bilinear(whole, size, align_corners)[0].permute(1, 2, 0)
        first = int(axis.low[start])
        band = source.read(first, int(axis.high[stop - 1]) + 1).permute(2, 0, 1)[None]
        wide = bilinear(band, (band.shape[2], width), align_corners)[0].permute(1, 2, 0)
        low, high, fraction = (torch.from_numpy(a[start:stop]).to(wide.device) for a in axis[:3])
        upper = wide.index_select(0, low - first)
        lower = wide.index_select(0, high - first)
        return upper.lerp_(lower, fraction[:, None, None])

    return source._replace(height=height, width=width, read=read)


def cropped(source: BandedLogits, left: int, right: int, top: int, bottom: int) -> BandedLogits:
    def read(start: int, stop: int) -> Tensor:
        return source.read(start + top, stop + top)[:, left : source.width - right]

    height = source.height - top - bottom
    return source._replace(height=height, width=source.width - left - right, read=read)


def flipped(source: BandedLogits, direction: str) -> BandedLogits:
    if direction not in ("horizontal", "vertical"):
        raise ValueError(f"Cannot undo a {direction!r} flip")

    def read(start: int, stop: int) -> Tensor:
        if direction == "horizontal":
            return source.read(start, stop).flip(1)
        return source.read(source.height - stop, source.height - start).flip(0)

    return source._replace(read=read)


def _spans(rows: BandedLogits) -> Iterator[tuple[int, int]]:
    elements = GPU_BAND_ELEMENTS if rows.on_gpu else BAND_ELEMENTS
    step = max(1, elements // (rows.width * rows.classes))
    return ((start, min(start + step, rows.height)) for start in range(0, rows.height, step))


def softmax(band: Tensor) -> Tensor:
    """A single channel gives two classes."""
    return (F.pad(band, (1, 0)) if band.shape[2] == 1 else band).softmax(2)


def probabilities(rows: BandedLogits) -> Tensor:
    """K×H×W."""
    result = torch.empty(max(rows.classes, 2), rows.height, rows.width)
    for start, stop in _spans(rows):
        result[:, start:stop] = softmax(rows.read(start, stop)).permute(2, 0, 1)
    return result


def watched(rows: BandedLogits, stride: int, watch: Callable[[Tensor], object]) -> BandedLogits:
    """As ``rows`` is read, give ``watch`` the probabilities of evenly spaced pixels, by bands."""

    def read(start: int, stop: int) -> Tensor:
        band = rows.read(start, stop)
        watch(softmax(band[-start % stride :: stride, ::stride]))
        return band

    return rows._replace(read=read)


def labels(
    views: Sequence[BandedLogits],
    threshold: float | None = None,
    test_cfg: Mapping | None = None,
    dtype: torch.dtype = torch.int64,
) -> Tensor:
    """The H×W labels of one map, or of the mean probabilities of several.

    Args:
        threshold: What the sigmoid of a single channel must pass.
        test_cfg: Its ``thresholds`` and ``min_areas`` are applied.
    """
    thresholds = (test_cfg or {}).get("thresholds")
    if views[0].classes == 1 and not thresholds:
        thresholds = [None, threshold]
    parts = []
    for start, stop in _spans(views[0]):
        bands = [view.read(start, stop) for view in views]
        scores: Any = bands[0]
        if thresholds or len(views) > 1:
            scores = sum(map(softmax, bands)) / len(views)
        if thresholds:
            scores = with_thresholds(scores, scores.new_tensor(np.array(thresholds, float)))
        parts.append(scores.max(2).indices.to(dtype))
    result = torch.cat(parts)
    if test_cfg and test_cfg.get("min_areas"):
        return torch.from_numpy(without_small_regions(result.cpu().numpy(), test_cfg)).to(result)
    return result
