"""Steps of a pipeline. Photos travel as BGR bytes, as in MMSeg; other bands in the file's order."""

from collections.abc import Sequence

import cv2
import numpy as np
from mmcv.transforms import BaseTransform
from mmseg.registry import TRANSFORMS

from mmseg_moe.utils import InputError

from ..io.masks import IGNORE_INDEX, MaskFile
from ..io.raster import Raster
from ..samples import read_aligned, require_same_size
from .resize import Random

OWN_LOADERS = ("LoadSceneImage", "LoadSceneBands")
KNOWN_LOADERS = (*OWN_LOADERS, "LoadSceneMask", "LoadImageFromFile", "LoadAnnotations")


def with_own_loader(pipeline: Sequence) -> list:
    """``MMSegInferencer`` wants ``LoadImageFromFile`` in a pipeline. A data set can do without."""
    types = [step.get("type") if isinstance(step, dict) else None for step in pipeline]
    if types[:1] != ["LoadImageFromFile"]:
        return list(pipeline)
    own = next((kind for kind in types if kind in OWN_LOADERS), OWN_LOADERS[0])
    rest = zip(pipeline[1:], types[1:], strict=True)
    return [{"type": own}, *(step for step, kind in rest if kind != own)]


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
        results["img"] = self.pixels(raster)
        results.update(missing=raster.missing, transparency=raster.transparency)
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
        name = results.get("img_path") or "The image"
        pixels = np.atleast_3d(results["img"])
        raster = Raster(name, pixels, results.get("missing"), results.get("transparency", False))
        return {**results, "img": self.apply(raster)}


@TRANSFORMS.register_module()
class LoadSceneMask(BaseTransform):
    """Like ``LoadAnnotations``, through a ``SceneDataset``'s mapping. No mask is no error."""

    def transform(self, results: dict) -> dict:
        if results.get("seg_map_path") is None:
            return results
        if "mask_decoder" not in results:
            raise InputError("LoadSceneMask needs the dataset's type to be SceneDataset")
        mask = results["label"].read(results["ori_shape"], results["exif"])
        require_same_size(results["ori_shape"], mask.codes.shape, mask.path)
        results["gt_seg_map"] = results["mask_decoder"].decode(mask)
        if results.get("missing") is not None:
            results["gt_seg_map"][results["missing"]] = IGNORE_INDEX
        results["seg_fields"].append("gt_seg_map")
        return results


@TRANSFORMS.register_module()
class Relight(BaseTransform):
    """Vary the exposure, the contrast and, slightly, each band. Hues may name a class, and stay.

    Args:
        strength: 1 suits photos, and 0 changes nothing.
    """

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
