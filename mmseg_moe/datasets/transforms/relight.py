"""Random changes of light."""

import cv2
import numpy as np
from mmcv.transforms import BaseTransform
from mmseg.registry import TRANSFORMS

from .fit_scale import Random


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
