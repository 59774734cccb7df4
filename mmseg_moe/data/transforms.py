"""Steps of a pipeline. Photos travel as BGR bytes, as in MMSeg; other bands in the file's order."""

from collections.abc import Callable, Sequence
from types import ModuleType

import cv2
import numpy as np
from mmcv.transforms import BaseTransform
from mmseg.registry import TRANSFORMS

from ..errors import InputError
from .masks import VOID, MaskFile, count_codes
from .rasters import Raster
from .resizing import Sizing, resize_image, resize_labels
from .samples import read_aligned, require_same_size

# A generator, or the module `np.random`, whose global state mmengine seeds.
Random = np.random.Generator | ModuleType

OWN_LOADERS = ("LoadSceneImage", "LoadSceneBands")
KNOWN_LOADERS = (*OWN_LOADERS, "LoadSceneMask", "LoadImageFromFile", "LoadAnnotations")


def with_own_loader(pipeline: Sequence) -> list:
    """``MMSegInferencer`` wants ``LoadImageFromFile`` in a pipeline. A data set can do without."""
    types = [step.get("type") if isinstance(step, dict) else None for step in pipeline]
    if types[:1] != ["LoadImageFromFile"]:
        return list(pipeline)
    own = next((kind for kind in types if kind in OWN_LOADERS), OWN_LOADERS[0])
    return [
        {"type": own},
        *(s for s, kind in zip(pipeline[1:], types[1:], strict=True) if kind != own),
    ]


@TRANSFORMS.register_module()
class LoadSceneImage(BaseTransform):
    """Like ``LoadImageFromFile``, but never misaligned with the mask, truncated or clipped."""

    def pixels(self, raster: Raster) -> np.ndarray:
        return cv2.cvtColor(raster.as_photo(), cv2.COLOR_RGB2BGR)

    def transform(self, results: dict) -> dict:
        if results.get("img_path") is None or "scale_factor" in results:
            return results  # MMSeg's API was given an array, or has gone on with its own reading
        mask = results.get("seg_map_path")
        label = results.get("label") or (mask and MaskFile(mask))
        raster = read_aligned(results["img_path"], label, results.get("exif", "auto"))
        results.update(
            img=self.pixels(raster), missing=raster.missing, transparency=raster.transparency
        )
        results["img_shape"] = results["ori_shape"] = raster.pixels.shape[:2]
        return results


@TRANSFORMS.register_module()
class LoadSceneBands(LoadSceneImage):
    """Every band at its own depth. ``ScaleBands`` comes next."""

    def pixels(self, raster: Raster) -> np.ndarray:
        return raster.pixels


@TRANSFORMS.register_module()
class ScaleBands(BaseTransform):
    """Map each band's range to 0 to 255, and refuse images of another kind.

    Args:
        depth: ``'8-bit'``, ``'16-bit'`` (any wider integer) or ``'float'``.
        ranges: The low and the high value of each band.
    """

    LIMITS = (-255.0, 765.0)  # a dead pixel must not swamp its neighbours
    MISSING = 127.5

    def __init__(self, depth: str, ranges: Sequence[Sequence[float]]) -> None:
        self.kind = len(ranges), depth
        self.low, high = np.array(ranges, np.float32).T
        self.gain = np.float32(255) / np.where(high > self.low, high - self.low, np.float32(1))

    def apply(self, raster: Raster) -> np.ndarray:
        scaled = raster.as_bands(*self.kind).astype(np.float32)
        missing = ~np.isfinite(scaled).all(2)
        scaled[missing if raster.missing is None else missing | raster.missing] = np.nan
        scaled -= self.low
        scaled *= self.gain
        return np.nan_to_num(scaled.clip(*self.LIMITS, out=scaled), False, self.MISSING)

    def transform(self, results: dict) -> dict:
        name, pixels = results.get("img_path") or "The image", np.atleast_3d(results["img"])
        raster = Raster(name, pixels, results.get("missing"), results.get("transparency", False))
        return {**results, "img": self.apply(raster)}


@TRANSFORMS.register_module()
class LoadSceneMask(BaseTransform):
    """Like ``LoadAnnotations``, through a ``SceneDataset``'s mapping. No mask is no error."""

    def transform(self, results: dict) -> dict:
        if results.get("seg_map_path") is None:
            return results
        if "mask_coding" not in results:
            raise InputError("LoadSceneMask needs the dataset's type to be SceneDataset")
        mask = results["label"].read(results["ori_shape"], results["exif"])
        require_same_size(results["ori_shape"], mask.codes.shape, mask.path)
        results["gt_seg_map"] = results["mask_coding"].decode(mask)
        if results.get("missing") is not None:
            results["gt_seg_map"][results["missing"]] = VOID
        results["seg_fields"].append("gt_seg_map")
        return results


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
        self.sizing = Sizing(area=area, factor=factors, multiple=multiple, smooth=True)
        self.ratio_range, self.window, self.on_object = ratio_range, window, on_object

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
        return tuple(
            slice(corner[axis], corner[axis] + spans[axis]) for axis in (0, 1)
        ), window_size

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
    present = [value for value in count_codes(np.ascontiguousarray(labels))[0] if value != VOID]
    if not present:
        return []
    place = rng.choice(np.flatnonzero(labels == rng.choice(present)))
    return corner_around(divmod(int(place), labels.shape[1]), spans, labels.shape, rng)


@TRANSFORMS.register_module()
class Relight(BaseTransform):
    """Vary the exposure, the contrast and, slightly, each band. Hues may name a class, and stay."""

    def __init__(self, strength: float = 1.0) -> None:
        self.strength = strength

    def random_light(self, bands: int, rng: Random) -> tuple[float, np.ndarray]:
        """Return a gamma, which only photos get, and a gain for each band."""

        def factor(spread: float, count: int | None = None) -> np.ndarray:
            return np.exp(self.strength * rng.uniform(-spread, spread, count))

        return float(factor(0.3)), factor(0.2) * factor(0.05, bands)

    def transform(self, results: dict) -> dict:
        image = results["img"]
        gamma, gains = self.random_light(image.shape[2], np.random)
        if image.dtype == np.uint8 and image.shape[2] == 3:
            table = 255 * (np.arange(256)[:, None, None] / 255) ** gamma * gains
            results["img"] = cv2.LUT(image, table.clip(0, 255).round().astype(np.uint8))
        else:
            results["img"] = (image * gains).astype(np.float32)
        return results
