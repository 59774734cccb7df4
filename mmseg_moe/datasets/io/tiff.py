"""TIFF and GeoTIFF, through tifffile."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import tifffile

from mmseg_moe.utils.errors import first_line

from ..problems import DataProblem
from .raster import MAX_BANDS, Raster, require_within_limits

ORIENTATION, NO_DATA = 274, 42113
# Pixel scale, tie points, transformation, and the three tables of GeoTIFF keys.
PLACE_TAGS = (33550, 33922, 34264, 34735, 34736, 34737)
_WHITE_IS_ZERO, _PALETTE = 0, 3
NOT_IN_BANDS = (5, 8, 9, 10)  # CMYK and Lab, which are colours for Pillow to convert


def is_tiff(path: str | Path) -> bool:
    with open(path, "rb") as stream:
        return stream.read(4) in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


@contextmanager
def open_tiff(path: str | Path) -> Iterator[tifffile.TiffFile]:
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # what matters is raised
    try:
        # OME metadata may name other files, which are not this one's to open.
        with tifffile.TiffFile(path, _multifile=False) as file:
            yield file
    except (DataProblem, MemoryError):
        raise
    except Exception as error:  # each codec has errors of its own
        cause = f"it cannot be read ({first_line(error)})"
        raise DataProblem(path, cause, "Replace or remove it") from error


def _tag(file: tifffile.TiffFile, code: int) -> object:
    return getattr(file.pages.first.tags.get(code), "value", None)


def _band_axis(file: tifffile.TiffFile, path: str | Path) -> int | None:
    """Pages are bands only where the file says so. Otherwise they are further pictures."""
    series, *rest = file.series
    extra = [s for s in rest if not (s.keyframe.is_reduced or s.keyframe.is_mask)]
    axes, shape = series.get_axes(True), series.get_shape(True)
    if not extra and len(axes) == 2:
        return None
    if not extra and len(axes) == 3 and (other := axes.replace("Y", "").replace("X", "")) in "SCQ":
        # An array of H×W×bands that was saved with no word on its axes reads as H pages.
        axis = 2 if other == "Q" and shape[2] < shape[0] else axes.index(other)
        if shape[axis] <= MAX_BANDS:
            return axis
    cause = f"it has {len(file.pages)} pages, and only one picture to a file is read"
    raise DataProblem(path, cause, "Save each page as a file, or as bands of one page")


def stored_values(file: tifffile.TiffFile, path: str | Path) -> tuple[np.ndarray, int]:
    """H×W×bands as stored, and the orientation."""
    series, axis = file.series[0], _band_axis(file, path)
    shape = series.get_shape(True) if series.size > 1 else (1, 1)
    shape = shape if len(shape) > 1 else series.keyframe.shape
    require_within_limits(path, series.size // (1 if axis is None else shape[axis]), series.nbytes)
    values = series.asarray().reshape(shape)
    if values.dtype.kind not in "biuf":
        raise DataProblem(path, f"it holds {values.dtype} values", "Save real numbers")
    values = values[..., None] if axis is None else np.moveaxis(values, axis, 2)
    turn = _tag(file, ORIENTATION)
    return np.ascontiguousarray(values), int(turn) if turn in range(1, 9) else 1  # type: ignore[call-overload]


def no_data(file: tifffile.TiffFile, values: np.ndarray) -> np.ndarray | None:
    missing = np.zeros(values.shape[:2], bool)
    if values.dtype.kind == "f":
        missing |= ~np.isfinite(values).all(2)
    if (text := _tag(file, NO_DATA)) is not None:
        marker = float(str(text).replace(",", "."))
        marked = values == (values.dtype.type(marker) if values.dtype.kind == "f" else marker)
        # One band may well measure 0 or 255. It never measures -9999.
        missing |= marked.all(2) if marker in (0, 255) else marked.any(2)
    for series in file.series[1:]:
        if series.keyframe.is_mask and series.shape == missing.shape:
            missing |= series.asarray() == 0
    return missing if missing.any() else None


def palette_of(file: tifffile.TiffFile) -> np.ndarray | None:
    page = file.pages.first
    if page.photometric != _PALETTE or page.colormap is None:
        return None
    return (page.colormap.T >> 8 * int(page.colormap.max() > 255)).astype(np.uint8)


def read_tiff(file: tifffile.TiffFile, path: str | Path) -> Raster:
    (pixels, orientation), page = stored_values(file, path), file.pages.first
    missing = no_data(file, pixels)
    if (palette := palette_of(file)) is not None:
        pixels = palette[pixels[..., 0].astype(np.intp)]
    elif page.bitspersample < 8:
        pixels = pixels.astype(np.uint8) * np.uint8(255 // (2**page.bitspersample - 1))
    if page.photometric == _WHITE_IS_ZERO and pixels.dtype.kind == "u":
        pixels = ~pixels
    # Many programs mark any fourth band as alpha, so its values must look like it too.
    transparency = False
    if tuple(page.extrasamples) in ((1,), (2,)) and pixels.dtype.kind == "u":
        alpha, opaque = pixels[..., -1], np.iinfo(pixels.dtype).max
        transparency = bool(((alpha == 0) | (alpha == opaque)).mean() > 0.9)
    return Raster(str(path), pixels, missing, transparency, orientation)


def geotiff_tags(path: str | Path) -> tuple[list[tuple], int] | None:
    """A GeoTIFF's tags that place it, as tifffile writes them, and its orientation."""
    if not is_tiff(path):
        return None
    with open_tiff(path) as file:
        tags = [tag for tag in file.pages.first.tags.values() if tag.code in PLACE_TAGS]
        turn = _tag(file, ORIENTATION)
        entries = [(tag.code, tag.dtype, tag.count, tag.value, True) for tag in tags]
        return (entries, int(turn) if turn in range(1, 9) else 1) if tags else None  # type: ignore[call-overload]
