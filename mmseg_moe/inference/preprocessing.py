"""The one description of what a model takes: bands, range, size and padding.

It is read from the config that is stored with the weights, whose steps training runs too.
"""

import os
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from mmseg_moe.datasets.io.images import from_pillow, read_raster
from mmseg_moe.datasets.io.raster import Raster, describe_kind, require_within_limits
from mmseg_moe.datasets.transforms import FitScale, ScaleBands
from mmseg_moe.datasets.transforms.loading import KNOWN_LOADERS
from mmseg_moe.datasets.transforms.resize import ResizeRule, Size
from mmseg_moe.utils import InputError

Source = str | os.PathLike | np.ndarray | torch.Tensor | Image.Image | Raster


def is_several(source: object) -> bool:
    return isinstance(source, list | tuple) or getattr(source, "ndim", 0) == 4


def _photo_bytes(array: np.ndarray) -> np.ndarray:
    """Floats run from 0 to 1, as ``ToTensor`` leaves them, or from 0 to 255."""
    if array.dtype.kind != "f":  # Python's own integers come as int64
        plain = array.itemsize > 2 and 0 <= array.min() <= array.max() <= 255
        return array.astype(np.uint8) if plain else array
    low = float(array.min())
    high = float(array.max())
    if not 0 <= low <= high <= 255 or 1 < high < 8:
        raise InputError(
            f"A photo in floats must run from 0 to 1 or to 255, not from {low:.3g} to {high:.3g}. "
            "The model normalises it by itself."
        )
    return (array * (255 if high <= 1 else 1)).round().astype(np.uint8)


def _from_array(array: np.ndarray, bands: int | None, bands_first: bool) -> Raster:
    """``bands`` is ``None`` for a model of photos."""
    if array.ndim not in (2, 3) or not array.size or array.dtype.kind not in "uif":
        raise InputError(f"Expected an H×W×bands array of numbers, got {array.shape} {array.dtype}")
    array = np.atleast_3d(array)
    fitting = (1, 3, 4) if bands is None else (bands,)
    if array.shape[0] in fitting and (bands_first or array.shape[2] not in fitting):
        array = array.transpose(1, 2, 0)
    require_within_limits("The image", array.shape[0] * array.shape[1])
    if bands is None:
        alpha = array.shape[2] == 4 and np.isin(array[..., 3], (0, 1, 255)).mean() > 0.9
        return Raster("The image", np.ascontiguousarray(_photo_bytes(array)), None, bool(alpha))
    missing = ~np.isfinite(array).all(2)
    return Raster("The image", np.ascontiguousarray(array), missing if missing.any() else None)


def as_raster(source: Source, bands: int | None) -> Raster:
    """Upright. Arrays are H×W×bands and tensors bands×H×W, unless only the other way fits."""
    if isinstance(source, Raster):
        return source
    if isinstance(source, str | os.PathLike):
        return read_raster(os.fspath(source)).turned()
    if isinstance(source, Image.Image):
        require_within_limits("The image", source.width * source.height)
        return from_pillow(source, "The image").turned()
    if isinstance(source, torch.Tensor):
        values = source.detach().cpu()
        values = values.float() if values.is_floating_point() else values
        return _from_array(values.numpy(), bands, bands_first=source.ndim == 3)
    if isinstance(source, np.ndarray):
        return _from_array(source, bands, bands_first=False)
    raise InputError(
        f"Expected a path, a PIL image, an array or a tensor, not {type(source).__name__}"
    )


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
            if step.get("keep_ratio"):
                return ResizeRule(within=box)
            return ResizeRule(fixed=(height, width))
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
        if kind != "SegDataPreProcessor":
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
