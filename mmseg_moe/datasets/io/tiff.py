"""TIFF and GeoTIFF, through tifffile."""

import logging
import struct
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from ..problems import DataProblem, reporting_unreadable
from .raster import MAX_BANDS, Raster, require_within_limits

ORIENTATION = 274
NO_DATA = 42113
PLACE_TAGS = (33550, 33922, 34264)  # pixel scale, tie points and transformation
_WHITE_IS_ZERO = 0
_PALETTE = 3
NOT_IN_BANDS = (5, 8, 9, 10)  # CMYK and Lab, which are colours for Pillow to convert
# TiffFileError is a ValueError, and the errors of imagecodecs' decoders are RuntimeErrors.
_TIFF_ERRORS = (
    OSError, ValueError, RuntimeError, LookupError, ArithmeticError, struct.error, zlib.error,
)  # fmt: skip


def is_tiff(path: str | Path) -> bool:
    with reporting_unreadable(path), open(path, "rb") as stream:
        return stream.read(4) in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


@contextmanager
def open_tiff(path: str | Path) -> Iterator[tifffile.TiffFile]:
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # what matters is raised
    with ExitStack() as stack:
        with reporting_unreadable(path, _TIFF_ERRORS):
            # OME metadata may name other files, which are not this one's to open.
            file = stack.enter_context(tifffile.TiffFile(path, _multifile=False))
            if not file.series or not file.series[0].size:
                raise ValueError("it holds no picture")
        yield file


def _decode(series: tifffile.TiffPageSeries, path: str | Path) -> np.ndarray:
    with reporting_unreadable(path, _TIFF_ERRORS):
        return series.asarray()


def _tag(file: tifffile.TiffFile, code: int) -> Any:
    return getattr(file.pages.first.tags.get(code), "value", None)


def tiff_orientation(file: tifffile.TiffFile) -> int:
    tag = _tag(file, ORIENTATION)
    return int(tag) if tag in range(1, 9) else 1


def _layout(file: tifffile.TiffFile, path: str | Path) -> tuple[tuple[int, ...], int | None]:
    """The picture's shape, and its axis of bands. Pages are bands only where the file says so."""
    series, *rest = file.series
    has_more = any(not (other.keyframe.is_reduced or other.keyframe.is_mask) for other in rest)
    sizes = zip(series.axes, series.shape, strict=True)
    kept = [(axis, size) for axis, size in sizes if size > 1 or axis in "YX"]
    axes = "".join(axis for axis, _ in kept)
    shape = tuple(size for _, size in kept)
    if not has_more and len(axes) <= 2:
        return (1,) * (2 - len(shape)) + shape, None
    third = axes.replace("Y", "").replace("X", "")
    if not has_more and len(axes) == 3 and third in ("S", "C", "Q"):
        # An array of H×W×bands that was saved with no word on its axes reads as H pages.
        axis = 2 if third == "Q" and shape[2] < shape[0] else axes.index(third)
        if shape[axis] <= MAX_BANDS:
            return shape, axis
    cause = f"it has {len(file.pages)} pages, and only one picture to a file is read"
    raise DataProblem(path, cause, "Save each page as a file, or as bands of one page")


def stored_values(file: tifffile.TiffFile, path: str | Path) -> tuple[np.ndarray, int]:
    """H×W×bands as stored, and the orientation."""
    series = file.series[0]
    shape, axis = _layout(file, path)
    bands = 1 if axis is None else shape[axis]
    require_within_limits(path, series.size // bands, series.nbytes)
    values = _decode(series, path)
    if values.size != series.size:
        raise DataProblem(path, "it cannot be read (pixels are missing)", "Replace or remove it")
    if values.dtype.kind not in "biuf":
        raise DataProblem(path, f"it holds {values.dtype} values", "Save real numbers")
    values = values.reshape(shape)
    values = values[..., None] if axis is None else np.moveaxis(values, axis, 2)
    return np.ascontiguousarray(values), tiff_orientation(file)


def no_data(file: tifffile.TiffFile, values: np.ndarray, path: str | Path) -> np.ndarray | None:
    missing = np.zeros(values.shape[:2], bool)
    if values.dtype.kind == "f":
        missing |= ~np.isfinite(values).all(2)
    text = _tag(file, NO_DATA)
    if text is not None:
        with reporting_unreadable(path, (ValueError,)):
            marker = float(str(text).replace(",", "."))
        marked = values == (values.dtype.type(marker) if values.dtype.kind == "f" else marker)
        # One band may well measure 0 or 255. It never measures -9999.
        missing |= marked.all(2) if marker in (0, 255) else marked.any(2)
    for series in file.series[1:]:
        if series.keyframe.is_mask and series.shape == missing.shape:
            missing |= _decode(series, path) == 0
    return missing if missing.any() else None


def palette_of(file: tifffile.TiffFile) -> np.ndarray | None:
    page = file.pages.first
    if page.photometric != _PALETTE or page.colormap is None:
        return None
    colours = page.colormap.T
    return (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)


def read_tiff(file: tifffile.TiffFile, path: str | Path) -> Raster:
    pixels, orientation = stored_values(file, path)
    page = file.pages.first
    missing = no_data(file, pixels, path)
    palette = palette_of(file)
    if palette is not None:
        pixels = palette[pixels[..., 0].astype(np.intp)]
    elif page.bitspersample < 8:
        pixels = pixels.astype(np.uint8) * np.uint8(255 // (2**page.bitspersample - 1))
    if page.photometric == _WHITE_IS_ZERO and pixels.dtype.kind == "u":
        pixels = ~pixels
    # Many programs mark any fourth band as alpha, so its values must look like it too.
    transparency = False
    if tuple(page.extrasamples) in ((1,), (2,)) and pixels.dtype.kind == "u":
        alpha = pixels[..., -1]
        opaque = np.iinfo(pixels.dtype).max
        transparency = bool(((alpha == 0) | (alpha == opaque)).mean() > 0.9)
        if transparency and has_place_tags(path) and not alpha.all():  # GDAL takes it for no data
            missing = alpha == 0 if missing is None else missing | (alpha == 0)
    return Raster(str(path), pixels, missing, transparency, orientation)


def has_place_tags(path: str | Path) -> bool:
    if not is_tiff(path):
        return False
    with open_tiff(path) as file:
        return any(code in file.pages.first.tags for code in PLACE_TAGS)
