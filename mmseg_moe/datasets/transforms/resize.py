"""Resizing images and labels: the rule for a size, and the step of a pipeline that applies it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType

import cv2
import numpy as np
from mmcv.transforms import BaseTransform
from mmseg.registry import TRANSFORMS

from ..io.masks import IGNORE_INDEX, count_codes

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
    sides = zip(labels.shape, size, strict=True)
    rows, columns = (((np.arange(new) + 0.5) * (old / new)).astype(int) for old, new in sides)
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
            long, short = self.within
            down = across = min(long / max(height, width), short / min(height, width))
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


# A generator, or the module `np.random`, whose global state mmengine seeds.
Random = np.random.Generator | ModuleType


@TRANSFORMS.register_module()
class FitScale(BaseTransform):
    """Bring an image to a model's scale, averaging where it shrinks.

    Args:
        area: In pixels, for photos, whose size says nothing of their things' size.
        factor: Or a fixed factor, for imagery whose pixels have one size on the ground.
        multiple: What the sides are rounded to.
        ratio_range: For training, a further random factor.
        window: For training, the side of a random part to keep. It is cut out before resizing.
        on_object: How often that part is placed on a class drawn at random, however small.
    """

    def __init__(
        self,
        *,
        area: float | None = None,
        factor: float | None = None,
        multiple: int = 1,
        ratio_range: Sequence[float] = (1, 1),
        window: int | None = None,
        on_object: float = 0.0,
    ) -> None:
        if (area is None) == (factor is None):
            raise ValueError("FitScale takes either an area or a factor")
        factors = None if factor is None else (factor, factor)
        self.sizing = ResizeRule(area=area, factor=factors, multiple=multiple, smooth=True)
        self.ratio_range = ratio_range
        self.window = window
        self.on_object = on_object

    def random_size(self, shape: Sequence[int], rng: Random) -> tuple[int, int]:
        low, high = self.ratio_range
        ratio = low if low == high else float(np.exp(rng.uniform(np.log(low), np.log(high))))
        return self.sizing.size_for(shape[0], shape[1], ratio)

    def random_window(
        self,
        shape: Sequence[int],
        size: tuple[int, int],
        on_class: Callable[[Sequence[int]], list[int]],
        rng: Random,
    ) -> tuple[tuple[slice, ...], tuple[int, int]]:
        """Return the rows and columns to keep, and the size to give them.

        Args:
            shape: The image's height and width.
            size: What the whole image would be resized to.
            on_class: From a window's sides to a corner that puts it on a class, if there is any.
        """
        assert self.window
        window_size = min(self.window, size[0]), min(self.window, size[1])
        spans = [max(1, round(shape[axis] * window_size[axis] / size[axis])) for axis in (0, 1)]
        corner = [int(rng.random() * (shape[axis] - spans[axis] + 1)) for axis in (0, 1)]
        if rng.random() < self.on_object:
            corner = on_class(spans) or corner
        window = tuple(slice(corner[axis], corner[axis] + spans[axis]) for axis in (0, 1))
        return window, window_size

    def transform(self, results: dict) -> dict:
        def on_class(spans: Sequence[int]) -> list[int]:
            if "gt_seg_map" not in results:
                return []
            rng = np.random.default_rng(np.random.randint(2**31))
            return place_on_class(results["gt_seg_map"], spans, rng)

        image = results["img"]
        size = self.random_size(image.shape, np.random)
        results["scale_factor"] = size[1] / image.shape[1], size[0] / image.shape[0]
        part: tuple = np.s_[:, :]
        if self.window:
            part, size = self.random_window(image.shape, size, on_class, np.random)
        results.update(img=resize_image(np.ascontiguousarray(image[part]), size), img_shape=size)
        for key in results.get("seg_fields", ()):
            results[key] = resize_labels(results[key][part], size)
        return results


def corner_around(
    point: Sequence[int], spans: Sequence[int], shape: Sequence[int], rng: np.random.Generator
) -> list[int]:
    """The corner of a random window that holds ``point`` and lies inside the image."""
    limits = zip(point, spans, shape, strict=True)
    return [int(np.clip(at - rng.integers(span), 0, side - span)) for at, span, side in limits]


def place_on_class(labels: np.ndarray, spans: Sequence[int], rng: np.random.Generator) -> list[int]:
    """The corner of a window over a pixel of a class, with each class that is there as likely."""
    values = count_codes(np.ascontiguousarray(labels))[0]
    present = [value for value in values if value != IGNORE_INDEX]
    if not present:
        return []
    place = rng.choice(np.flatnonzero(labels == rng.choice(present)))
    return corner_around(divmod(int(place), labels.shape[1]), spans, labels.shape, rng)
