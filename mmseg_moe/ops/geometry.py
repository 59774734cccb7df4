"""Where bilinear interpolation samples, along one axis."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

# Bounds the pixels of a cell, so that a kernel can keep a cell in cache or in registers.
MAX_RUN = 8


class Axis(NamedTuple):
    """Output ``i`` is ``lerp(input[low[i]], input[high[i]], fraction[i])``.

    A *run* is a stretch of outputs that share their two inputs. A run of rows and a run of
    columns make a *cell*, whose pixels all lie between the same four logit vectors.
    """

    low: np.ndarray
    high: np.ndarray
    fraction: np.ndarray
    run_bounds: np.ndarray


class DeviceAxis(NamedTuple):
    """An ``Axis`` as tensors."""

    low: Tensor
    high: Tensor
    fraction: Tensor
    run_bounds: Tensor


def longest_run(source: int, size: int) -> int:
    return min(MAX_RUN, -(-size // source))


@lru_cache(maxsize=256)
def bilinear_axis(source: int, size: int, align_corners: bool, dtype: str = "float32") -> Axis:
    """Follow ``F.interpolate``, which works out its coordinates in the tensor's precision."""
    real = np.dtype(dtype).type
    index = np.arange(size, dtype=dtype)
    if align_corners:
        position = index * (real(source - 1) / real(max(size - 1, 1)))
    else:
        position = np.maximum((index + real(0.5)) * (real(source) / real(size)) - real(0.5), 0)
    low = np.minimum(position.astype(np.int64), source - 1)
    fraction = np.clip(position - low.astype(dtype), 0, 1)

    place_in_stretch = np.arange(size) - np.searchsorted(low, low)
    run_bounds = np.append(np.flatnonzero(place_in_stretch % longest_run(source, size) == 0), size)
    return Axis(low, np.minimum(low + 1, source - 1), fraction, run_bounds)


@cache  # for good, since a CUDA graph keeps the addresses of these small tables
def bilinear_axis_on(
    device: torch.device, source: int, size: int, align_corners: bool, dtype: str = "float32"
) -> DeviceAxis:
    axis = bilinear_axis(source, size, align_corners, dtype)
    with torch.inference_mode(False):
        tables = [torch.from_numpy(table) for table in axis]
        is_cuda = device.type == "cuda"
        return DeviceAxis(*(table.to(device, non_blocking=is_cuda) for table in tables))


def bilinear(maps: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
    return F.interpolate(maps, size, mode="bilinear", align_corners=align_corners)
