"""Reading image files, and refusing those that would be misread."""

import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
from PIL import ExifTags, Image

from mmseg_moe.utils import restoring_cache

from ..problems import DataProblem, reporting_unreadable
from .raster import MAX_PIXELS, Raster, require_within_limits
from .tiff import NOT_IN_BANDS, is_tiff, open_tiff, read_tiff, tiff_orientation

_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM", "GIF", "JPEG2000", "AVIF")
# Pillow documents OSError. Its format plugins let the others through from a damaged file.
_DECODER_ERRORS = (
    OSError,
    ValueError,
    SyntaxError,
    EOFError,
    IndexError,
    RuntimeError,
    struct.error,
)


@contextmanager
def _calling_pillow(path: str | Path) -> Iterator[None]:
    with reporting_unreadable(path, _DECODER_ERRORS), warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        warnings.filterwarnings("ignore", module="PIL")  # of odd metadata
        try:
            yield
        except Image.DecompressionBombError:
            require_within_limits(path, MAX_PIXELS + 1)


@contextmanager
def open_image(path: str | Path) -> Iterator[Image.Image]:
    """Open a file by its header. ``decode`` reads its pixels."""
    Image.init()
    with _calling_pillow(path):
        image = Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN])
    with image:
        require_within_limits(path, image.width * image.height)
        with _calling_pillow(path):
            frames = getattr(image, "n_frames", 1)
        if image.format != "MPO" and frames > 1:  # MPO: phones' extras
            cause = f"it has {frames} frames, and only one picture to a file is read"
            raise DataProblem(path, cause, "Save each frame as a file")
        yield image


def decode(image: Image.Image, path: str | Path) -> None:
    with _calling_pillow(path):
        image.load()


def orientation(image: Image.Image) -> int:
    """From EXIF, or else XMP. Pillow has already turned a TIFF by the time it is decoded."""
    if image.format == "TIFF":
        return 1
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="PIL")
            tag = image.getexif().get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError, struct.error):  # viewers ignore a broken block too
        return 1
    return int(tag) if tag in range(1, 9) else 1


def orientation_of(path: str | Path) -> int:
    if is_tiff(path):
        with open_tiff(path) as file:
            return tiff_orientation(file)
    with open_image(path) as image:
        return orientation(image)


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
    pixels = _as_array(image, f"{mode}A" if alpha else mode)
    return Raster(name, pixels, transparency=alpha, orientation=orientation(image))


def _with_any_alpha(path: str | Path, pixels: np.ndarray, turn: int) -> Raster:
    pixels = np.atleast_3d(pixels)
    opaque = 256**pixels.itemsize - 1
    alpha = pixels.shape[2] in (2, 4) and np.isin(pixels[..., -1], (0, opaque)).mean() > 0.9
    return Raster(str(path), pixels, None, bool(alpha), turn)


@restoring_cache
def read_raster(path: str | Path) -> Raster:
    """As stored: ``Raster.turned`` makes it upright."""
    if is_tiff(path):
        with open_tiff(path) as file:
            if file.pages.first.photometric not in NOT_IN_BANDS:
                return read_tiff(file, path)
    with open_image(path) as image:
        if image.format == "JPEG2000":  # Pillow drops low bytes, and refuses GDAL's RGB
            with reporting_unreadable(path, (RuntimeError, ValueError)):
                return _with_any_alpha(path, imagecodecs.jpeg2k_decode(Path(path).read_bytes()), 1)
        deep = is_deep(image)
        decode(image, path)  # it also finds damage, of which OpenCV would say nothing
        if not deep:
            return from_pillow(image, str(path))
        decoded = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
        if decoded is None:
            raise DataProblem(path, "its pixel format is not read", "Save it as PNG or TIFF")
        pixels = np.atleast_3d(decoded)
        order = {3: [2, 1, 0], 4: [2, 1, 0, 3]}.get(pixels.shape[2], [0])
        return _with_any_alpha(path, pixels[..., order].copy(), orientation(image))
