"""How large an image is made for a model. The same rules serve training, `predict` and ONNX."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

Size = tuple[int, int]


def _resize(pixels: np.ndarray, size: Sequence[int], method: int) -> np.ndarray:
    if pixels.shape[:2] == tuple(size):
        return pixels
    if pixels.ndim == 3 and pixels.shape[2] > 4:  # more than OpenCV takes at once
        groups = np.array_split(pixels, -(-pixels.shape[2] // 4), axis=2)
        return np.concatenate([_resize(np.ascontiguousarray(g), size, method) for g in groups], 2)
    resized = cv2.resize(pixels, (size[1], size[0]), interpolation=method)
    return resized.reshape(*size, *pixels.shape[2:])


def resize_image(pixels: np.ndarray, size: Sequence[int], smooth: bool = True) -> np.ndarray:
    """``smooth`` averages where it shrinks. MMSeg's ``Resize`` does not."""
    if smooth:
        shrunk = [min(pair) for pair in zip(pixels.shape, size, strict=False)]
        pixels = _resize(pixels, shrunk, cv2.INTER_AREA)
    return _resize(pixels, size, cv2.INTER_LINEAR)


def resize_labels(labels: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Each new pixel takes the label under its centre."""
    rows, columns = (
        ((np.arange(new) + 0.5) * (old / new)).astype(int)
        for old, new in zip(labels.shape, size, strict=True)
    )
    return labels if labels.shape == tuple(size) else labels[rows][:, columns]


@dataclass(frozen=True)
class ResizeRule:
    """A rule for the new size. One of the first four fields is set.

    Attributes:
        fixed: The height and width.
        within: The longer and the shorter side of a box to fit.
        factor: Of the height and of the width.
        area: In pixels.
        multiple: What the sides are rounded to: upwards, with ``round_up``.
    """

    fixed: Size | None = None
    within: Size | None = None
    factor: tuple[float, float] | None = None
    area: float | None = None
    multiple: int = 1
    round_up: bool = False
    smooth: bool = False

    def size_for(self, height: int, width: int, ratio: float = 1.0) -> Size:
        if self.fixed:
            return self.fixed
        if self.within:
            down = across = min(
                self.within[0] / max(height, width), self.within[1] / min(height, width)
            )
        elif self.area:
            down = across = math.sqrt(self.area / (height * width))
        else:
            down, across = self.factor or (1, 1)

        def side(length: float) -> int:
            steps = length * ratio / self.multiple
            return self.multiple * max(1, math.ceil(steps) if self.round_up else int(steps + 0.5))

        return side(height * down), side(width * across)

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        return resize_image(pixels, self.size_for(*pixels.shape[:2]), self.smooth)
