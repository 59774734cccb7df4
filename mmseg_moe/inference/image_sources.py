"""What a model may be called with."""

import os

import numpy as np
import torch
from PIL import Image

from mmseg_moe.datasets.io.images import from_pillow, read_raster
from mmseg_moe.datasets.io.raster import Raster, require_within_limits
from mmseg_moe.utils.errors import InputError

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
