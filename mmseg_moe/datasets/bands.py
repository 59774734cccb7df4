"""Images that are not ordinary photos: their bands, and the range of each."""

from collections import Counter

import numpy as np

from .index import DatasetIndex
from .io.raster import describe_kind
from .problems import DataProblem, raise_problems


def common_kind(index: DatasetIndex) -> tuple[int, str] | None:
    """The bands and the depth of most images, or ``None`` for photos."""
    kinds = Counter(stats.kind for stats in index.samples)
    if (3, "8-bit") in kinds and kinds.keys() <= {(1, "8-bit"), (3, "8-bit")}:
        return None
    # Where some images' alpha holds measurements, it is a band in all of them.
    stored = {stats.stored_kind for stats in index.samples}
    if len(kinds) > 1 and len(stored) == 1:
        return stored.pop()
    return kinds.most_common(1)[0][0]


def odd_images(index: DatasetIndex) -> list[DataProblem]:
    kind = common_kind(index)
    odd = [stats for stats in index.samples if kind not in (stats.kind, stats.stored_kind)]
    if kind is None or not odd:
        return []
    cause = f"it has {{}}, and most images have {describe_kind(*kind)}"
    remedy = "Make them all alike"
    return [DataProblem(s.sample.image, cause.format(describe_kind(*s.kind)), remedy) for s in odd]


def band_scaling(index: DatasetIndex) -> dict | None:
    """A ``ScaleBands`` step: each band's range over the training images, less the extremes."""
    kind = common_kind(index)
    if kind is None:
        return None
    bands, depth = kind
    ranges = np.array([stats.ranges[:bands] for stats in index.splits["train"] if stats.ranges])
    if not len(ranges):
        cause = "every pixel of its images is no data"
        raise_problems([DataProblem(index.root, cause, "Check them")])
    lows = np.percentile(ranges[..., 0], 5, axis=0)
    highs = np.percentile(ranges[..., 1], 95, axis=0)
    rounded = [[float(f"{value:.6g}") for value in pair] for pair in zip(lows, highs, strict=True)]
    return {"type": "ScaleBands", "depth": depth, "ranges": rounded}
