"""Reading image files, and refusing those that would be misread."""

import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

from mmseg_moe.utils.errors import first_line

from ..problems import DataProblem
from .raster import MAX_PIXELS, Raster, require_within_limits
from .tiff import NOT_IN_BANDS, is_tiff, open_tiff, read_tiff

_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM", "GIF", "JPEG2000", "AVIF")


@contextmanager
def reporting_unreadable(path: str | Path) -> Iterator[None]:
    try:
        yield
    except (DataProblem, MemoryError):
        raise
    except Image.DecompressionBombError:
        require_within_limits(path, MAX_PIXELS + 1)
    except Exception as error:  # a damaged file can raise nearly anything
        cause = f"it cannot be read ({getattr(error, 'strerror', None) or first_line(error)})"
        raise DataProblem(
            path, cause, "Replace it with a PNG, JPEG or TIFF, or remove it"
        ) from error


@contextmanager
def open_image(path: str | Path) -> Iterator[Image.Image]:
    """Open a file by its header. Any failure to decode it within the block names the file."""
    Image.init()
    with reporting_unreadable(path), warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        warnings.filterwarnings("ignore", module="PIL")  # of odd metadata
        with Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN]) as image:
            require_within_limits(path, image.width * image.height)
            if image.format != "MPO" and getattr(image, "n_frames", 1) > 1:  # MPO: phones' extras
                cause = f"it has {image.n_frames} frames, and only one picture to a file is read"  # type: ignore[attr-defined]
                raise DataProblem(path, cause, "Save each frame as a file")
            yield image


def orientation(image: Image.Image) -> int:
    """From EXIF, or else XMP. Pillow has already turned a TIFF by the time it is decoded."""
    if image.format == "TIFF":
        return 1
    try:
        tag = image.getexif().get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, struct.error):  # viewers ignore a broken block too
        return 1
    return int(tag) if tag in range(1, 9) else 1


def largest_value(image: Image.Image) -> int | None:
    """A Netpbm file's stated maximum, where Pillow would stretch it to the full range."""
    stated = [tile[3][-1] for tile in getattr(image, "tile", ()) if image.format == "PPM"]
    return next((value for value in stated if isinstance(value, int) and value > 0), None)


def is_deep(image: Image.Image) -> bool:
    """Pillow reports 16-bit colour as RGB and drops the low bytes, so ask its decoder too."""
    decoder = str([tile[3] for tile in getattr(image, "tile", ())])
    wide = any(f";16{end}" in decoder for end in "BLN") or (largest_value(image) or 0) > 255
    return wide or image.mode.startswith(("I", "F"))


def _as_array(image: Image.Image, mode: str) -> np.ndarray:
    """A strip at a time: Pillow's own conversion holds three more copies of a large image."""
    pixels = np.empty((image.height, image.width, len(mode)), np.uint8)
    step = max(1, 2**24 // image.width)
    for top in range(0, image.height, step):
        box = 0, top, image.width, min(top + step, image.height)
        strip = image if step >= image.height else image.crop(box)
        strip = strip if strip.mode == mode else strip.convert(mode)
        pixels[top : top + step] = np.asarray(strip).reshape(-1, *pixels.shape[1:])
    return pixels


def from_pillow(image: Image.Image, name: str) -> Raster:
    if image.mode.startswith(("I", "F")):
        return Raster(name, np.asarray(image)[..., None], orientation=orientation(image))
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    alpha = image.mode.endswith(("A", "a")) or (image.mode == "P" and "transparency" in image.info)
    pixels = _as_array(image, mode + "A" * alpha)
    return Raster(name, pixels, transparency=alpha, orientation=orientation(image))


def read_raster(path: str | Path) -> Raster:
    """As stored: ``turned`` makes it upright."""
    with reporting_unreadable(path):
        if is_tiff(path):
            with open_tiff(path) as file:
                if file.pages.first.photometric not in NOT_IN_BANDS:
                    return read_tiff(file, path)
    with open_image(path) as image:
        if not is_deep(image):
            return from_pillow(image, str(path))
        image.load()  # finds damage, of which OpenCV would say nothing
        pixels = np.atleast_3d(cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED))  # type: ignore[arg-type]
        order = {3: [2, 1, 0], 4: [2, 1, 0, 3]}.get(pixels.shape[2], [0])
        alpha = len(order) == 4 and np.isin(pixels[..., 3], (0, 65535)).mean() > 0.9
        return Raster(str(path), pixels[..., order].copy(), None, bool(alpha), orientation(image))


def read_image(path: str | Path) -> np.ndarray:
    """A photo as upright H×W×3 RGB bytes."""
    return read_raster(path).turned().as_photo()
