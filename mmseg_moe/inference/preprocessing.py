"""The one description of what a model takes: bands, range, size and padding.

It is read from the config that is stored with the weights, whose steps training runs too.
"""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mmseg_moe.datasets.io.raster import Raster, describe_kind
from mmseg_moe.datasets.transforms import FitScale, ScaleBands
from mmseg_moe.datasets.transforms.loading import KNOWN_LOADERS
from mmseg_moe.datasets.transforms.resize import ResizeRule, Size


class UnknownStep(Exception):
    """A model prepares its input in a way that only MMSeg's own pipeline can follow."""


def _sizing(kind: str, step: dict) -> ResizeRule:
    def pair(value: float | tuple) -> tuple:
        return (value, value) if isinstance(value, int | float) else tuple(value)

    if kind == "FitScale":
        return FitScale(**step).sizing
    if kind == "ResizeToMultiple" and not step.get("interpolation"):
        return ResizeRule(multiple=step.get("size_divisor", 32), round_up=True)
    if kind == "Resize" and step.keys() <= {"scale", "scale_factor", "keep_ratio"}:
        scale = step.get("scale")
        if scale:
            width, height = pair(scale)
            box = max(width, height), min(width, height)
            return (
                ResizeRule(within=box)
                if step.get("keep_ratio")
                else ResizeRule(fixed=(height, width))
            )
        if not step.get("keep_ratio"):
            return ResizeRule(factor=pair(step["scale_factor"])[::-1])
    raise UnknownStep(kind)


@dataclass(frozen=True)
class Preprocessing:
    """Attributes:
    scaling: ``None`` for photos, which are RGB bytes.
    reversed_bands: The network reads the bands in reverse, as BGR.
    least_size, multiple: What the normalised image is padded to, below and on the right.
    """

    scaling: ScaleBands | None
    sizings: tuple[ResizeRule, ...]
    reversed_bands: bool
    mean: tuple[float, ...]
    std: tuple[float, ...]
    least_size: Size
    multiple: int
    pad_value: float

    @classmethod
    def from_parts(cls, parts: dict) -> "Preprocessing":
        scaling = None
        sizings = []
        for step in map(dict, parts["test_pipeline"]):
            kind = step.pop("type")
            if kind == "ScaleBands":
                scaling = ScaleBands(**step)
            elif kind not in (*KNOWN_LOADERS, "PackSegInputs"):
                sizings.append(_sizing(kind, step))
        settings = parts["model"].get("data_preprocessor") or {}
        kind = settings.get("type")
        if (kind) != "SegDataPreProcessor":
            raise UnknownStep(kind or "BaseDataPreprocessor")
        swaps = bool(settings.get("bgr_to_rgb") or settings.get("rgb_to_bgr"))
        padding = settings.get("test_cfg") or {}
        return cls(
            scaling,
            tuple(sizings),
            not swaps if scaling is None else swaps and scaling.kind[0] == 3,
            tuple(settings.get("mean") or (0,)),
            tuple(settings.get("std") or (1,)),
            tuple(padding.get("size") or (1, 1)),  # type: ignore[arg-type]
            padding.get("size_divisor") or 1,
            settings.get("pad_val", 0),
        )

    @property
    def bands(self) -> int:
        return self.scaling.kind[0] if self.scaling else 3

    def describe(self) -> str:
        return describe_kind(*self.scaling.kind) if self.scaling else "8-bit RGB or grey"

    def prepare(self, raster: Raster) -> np.ndarray:
        """H×W×bands at the model's scale."""
        pixels = self.scaling.apply(raster) if self.scaling else raster.as_photo()
        for sizing in self.sizings:
            pixels = sizing.apply(pixels)
        return pixels

    def padded_size(self, height: int, width: int) -> Size:
        height = max(height, self.least_size[0])
        width = max(width, self.least_size[1])
        return height + -height % self.multiple, width + -width % self.multiple

    def network_size(self, height: int, width: int) -> Size:
        """Of an image, once it is resized and padded."""
        for sizing in self.sizings:
            height, width = sizing.size_for(height, width)
        return self.padded_size(height, width)

    def normalise(self, images: Tensor) -> Tensor:
        """Of B×bands×H×W floats."""
        mean, std = (images.new_tensor(values).view(-1, 1, 1) for values in (self.mean, self.std))
        return ((images.flip(1) if self.reversed_bands else images) - mean) / std

    def window(
        self, pixels: np.ndarray, down: slice, across: slice, device: torch.device
    ) -> Tensor:
        """A part of the padded image, for the network. The whole is never held as floats."""
        part = torch.from_numpy(pixels[down, across].copy()).to(device).permute(2, 0, 1)[None]
        below = down.stop - down.start - part.shape[2]
        right = across.stop - across.start - part.shape[3]
        return F.pad(self.normalise(part.float()), (0, right, 0, below), value=self.pad_value)
