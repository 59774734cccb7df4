"""What a model's training images were like, so that it can tell an image that is not."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from mmseg_moe.datasets.transforms.resize import resize_image

NOT_CHECKED = "not checked"
# How far past the training images' own range a limit lies.
DISTANCE_MARGIN = 1.15
BRIGHTNESS_MARGIN = 0.7
SHARPNESS_MARGIN = 0.8


def _edge_strength(detail: np.ndarray) -> float:
    """With the fourth power, a few edges outweigh noise everywhere."""
    return float(np.square(np.square(detail[::2, ::2])).mean() ** 0.25)


class Look(NamedTuple):
    """An image as the network sees it.

    Attributes:
        features: The backbone's mean, of length 1.
        sharpness: The strength of its finest detail, relative to that of coarser detail.
    """

    features: np.ndarray
    brightness: float
    sharpness: float

    @classmethod
    def of(cls, pixels: np.ndarray, size: Sequence[int], features: Sequence[Tensor]) -> "Look":
        """From an image at the model's scale, its own size, and the features of its windows."""
        mean = torch.stack(list(features)).mean(0).cpu().numpy()
        if size[0] < len(pixels):  # an enlarged image has no fine detail to lose
            pixels = resize_image(pixels, size[:2])
        top, left = (max(0, side // 2 - 512) for side in pixels.shape[:2])
        middle = pixels[top : top + 1024, left : left + 1024]
        grey = middle.astype(np.float32) @ np.full(pixels.shape[2], 1 / pixels.shape[2], np.float32)
        fine, coarse = (cv2.blur(grey, (side, side)) for side in (3, 9))
        sharpness = (_edge_strength(grey - fine) + 1e-3) / (_edge_strength(fine - coarse) + 1e-2)
        brightness = float(np.percentile(pixels[::4, ::4], 90))
        return cls(mean / max(np.linalg.norm(mean), 1e-12), brightness, sharpness)


@dataclass(frozen=True)
class Familiarity:
    """A checkpoint keeps it.

    Attributes:
        features: Those of some training images, as bytes in base64.
        size: The median training image's height and width.
        pixel_sizes: The least and the largest, in metres, if the images lie on a map.
        may_be_either: Whether the images were of one size, and so may be tiles or photos.
    """

    features: str
    max_distance: float
    min_brightness: float
    min_sharpness: float
    size: Sequence[int]
    pixel_sizes: Sequence[float] = ()
    may_be_either: bool = False

    @classmethod
    def fit(cls, looks: Sequence[Look], folds: Sequence[int], **sizes: object) -> "Familiarity":
        """The limit on distance is what nearly all images have to those of the other folds."""
        features = np.stack([look.features for look in looks])
        distances = np.where(np.equal.outer(folds, folds), 2, 1 - features @ features.T).min(1)
        codes = (127 * features / np.abs(features).max(1, keepdims=True).clip(1e-12)).round()
        return cls(
            base64.b64encode(codes.astype(np.int8).tobytes()).decode(),
            DISTANCE_MARGIN * float(np.quantile(distances, 0.95)) + 1e-4,
            BRIGHTNESS_MARGIN * float(np.quantile([look.brightness for look in looks], 0.03)),
            SHARPNESS_MARGIN * float(np.quantile([look.sharpness for look in looks], 0.03)),
            **sizes,  # type: ignore[arg-type]
        )

    def with_images_of(self, other: "Familiarity") -> "Familiarity":
        """Return limits that pass the images of both, with the sizes of this one."""
        codes = base64.b64decode(self.features) + base64.b64decode(other.features)
        return replace(
            self,
            features=base64.b64encode(codes).decode(),
            max_distance=max(self.max_distance, other.max_distance),
            min_brightness=min(self.min_brightness, other.min_brightness),
            min_sharpness=min(self.min_sharpness, other.min_sharpness),
        )

    @classmethod
    def from_meta(cls, meta: Mapping) -> "Familiarity | None":
        return cls(**meta["familiarity"]) if meta.get("familiarity") else None

    def to_meta(self) -> dict:
        return {"familiarity": asdict(self)}

    @cached_property
    def _known(self) -> np.ndarray:
        return np.frombuffer(base64.b64decode(self.features), np.int8).astype(np.float32)

    def distance(self, look: Look) -> float:
        """Return the cosine distance to the nearest training image."""
        known = self._known.reshape(-1, len(look.features))
        return float(1 - (known @ look.features / np.linalg.norm(known, axis=1).clip(1)).max())

    def objection(self, look: Look) -> str:
        """Return why an image is unfamiliar. It is empty if it is not."""
        if look.brightness < self.min_brightness:
            return "too dark"
        if look.sharpness < self.min_sharpness:
            return "out of focus"
        return "another subject" if self.distance(look) > self.max_distance else ""
