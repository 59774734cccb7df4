"""A label's raw values, and reading them from a mask file."""

from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from mmseg_moe.utils import is_edited, restoring_cache

from ..problems import DataProblem, reporting_unreadable
from . import tiff
from .images import decode, is_deep, largest_value, open_image, orientation
from .raster import upright

IGNORE_INDEX = 255
NO_DATA = -1  # what a mask's no-data pixels are read as
PREDICTED = b"Predicted by mmseg-moe"
MAX_VALUES = 4096
# A grey level, an (r, g, b) colour, or a shape's name.
Value = int | tuple[int, ...] | str


class Author(IntEnum):
    """Who made a label. Of two labels for one image, the one with the lower number is used."""

    CORRECTED = 0  # a person, starting from a model's label
    PERSON = 1
    MODEL = 2
    SUGGESTED = 3  # by a model, for a person to correct


@dataclass
class RawMask:
    """A label's distinct values, in each way that it can be read.

    Attributes:
        codes: H×W; ``used`` lists the codes that occur, and ``counts`` their pixels.
        numbers: Each used code as an index or grey level; ``None`` for a mask in true colour.
        colours: Each used code as a colour.
        mode: Pillow's name for the file's pixel format.
        names: For labels drawn from shapes, each used code's name. ``None`` is ignored.
    """

    path: str
    mode: str
    codes: np.ndarray
    used: np.ndarray
    counts: np.ndarray
    numbers: list[int] | None
    colours: list[tuple[int, ...]]
    names: list[str | None] | None = None


def count_codes(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if codes.dtype == np.uint8:
        histogram = np.array(Image.fromarray(codes).histogram())
        return np.flatnonzero(histogram), histogram[histogram > 0]
    return np.unique(codes, return_counts=True)


def _black_or_white(pixels: np.ndarray, path: str | Path) -> np.ndarray:
    """Undo lossy compression, which is safe only if there were two far-apart values."""
    grey = pixels.max(2)
    between = ((grey > 48) & (grey < 207)) | (np.ptp(pixels, axis=2) > 64)
    patch = cv2.erode(between.astype(np.uint8), np.ones((4, 4), np.uint8), borderValue=0).any()  # type: ignore[call-overload]
    dim = (grey > 0) & (grey <= 48)  # class indices, or ringing, which stays near the edges
    far_dim = dim & (cv2.dilate(grey, np.ones((33, 33), np.uint8)) < 128)
    if patch or far_dim.mean() > 0.002 or (grey.any() and grey.max() < 128):
        cause = "lossy compression (JPEG) has invented labels, and it is not black and white"
        raise DataProblem(path, cause, "Export it again as PNG")
    return np.where(grey > 127, np.uint8(255), np.uint8(0))[..., None]


def _from_tiff(path: str | Path) -> tuple[np.ndarray, str, list[int], int]:
    with tiff.open_tiff(path) as file:
        values, turn = tiff.stored_values(file, path)
        palette = tiff.palette_of(file)
        missing = tiff.no_data(file, values, path)
        if file.pages.first.compression in (6, 7, 34892):
            values = _black_or_white(values, path)
    mode = "1" if values.dtype == bool else "L" if values.dtype == np.uint8 else "I"
    if values.shape[2] > 1:
        mode = {(2, "L"): "LA", (3, "L"): "RGB", (4, "L"): "RGBA"}.get((values.shape[2], mode), "F")
    elif mode == "I" or missing is not None:
        # GIS tools write no-data 0 over a background that is a class like any other, and 255
        # over white objects. Those two mean what they do in a PNG.
        if missing is not None and not np.isin(values[missing], (0, 255)).all():
            values = np.where(missing[..., None], NO_DATA, values.astype(float))
            mode = "I"
        if values.dtype.kind == "f":
            whole = (values == values.round()).all()
            values = values.astype(np.int64)
            mode = "I" if whole else "F"
    if palette is not None and mode == "L":
        return values, "P", palette.ravel().tolist(), turn
    return values, mode, [], turn


def _from_pillow(path: str | Path) -> tuple[np.ndarray, str, list[int], int]:
    with open_image(path) as image:
        mode = image.mode
        stated = largest_value(image)
        if len(image.getbands()) > 1 and is_deep(image):
            mode = "F"
        decode(image, path)
        lossless_webp = image.format == "WEBP" and b"VP8L" in Path(path).read_bytes()[:4096]
        if image.format in ("JPEG", "MPO", "WEBP", "AVIF") and not lossless_webp:
            codes = _black_or_white(np.asarray(image.convert("RGB")), path)
            return codes, "L", [], orientation(image)
        values = np.atleast_3d(np.asarray(image))
        if stated:
            full = 255 if values.dtype == np.uint8 else 65535
            values = (values * (stated / full)).round().astype(values.dtype)
        return values, mode, (image.getpalette() or []) if mode == "P" else [], orientation(image)


@restoring_cache
def _stored(path: str | Path) -> tuple[np.ndarray, str, list[int], int]:
    """H×W×bands as stored, Pillow's name for their format, any palette, and the orientation."""
    return _from_tiff(path) if tiff.is_tiff(path) else _from_pillow(path)


def _pack_colours(values: np.ndarray, path: str | Path) -> np.ndarray:
    if values.shape[2] == 2:
        values = values[..., [0, 0, 0, 1]]
    if values.shape[2] == 3:
        values = cv2.cvtColor(values, cv2.COLOR_RGB2RGBA)
    packed = np.ascontiguousarray(values).view("<u4")[..., 0]
    colours = packed & 0xFFFFFF
    alpha = packed >> 24
    if alpha.min() != alpha.max() and len(np.unique(packed)) != len(np.unique(colours)):
        raise DataProblem(
            path, "some of its labels differ only in transparency", "Save it without alpha"
        )
    return colours


def read_raw_mask(path: str | Path, exif: str = "auto") -> RawMask:
    values, mode, palette, turn = _stored(path)
    if mode == "F":
        cause = "it holds fractions, many bands or 16-bit colour"
        raise DataProblem(path, cause, "Save one band of whole numbers")
    coloured = values.shape[2] > 1
    codes = _pack_colours(values, path) if coloured else values[..., 0]
    codes = upright(codes != 0 if mode == "1" else codes, 1 if exif == "ignore" else turn)
    codes = codes.astype(np.uint8) if mode == "1" else codes
    used, counts = count_codes(codes)
    if len(used) > MAX_VALUES:
        remedy = "Export the labels alone, with one value for each class, and not over the photo"
        raise DataProblem(path, f"it has {len(used)} values, like a photo", remedy)

    numbers: list[int] | None = used.tolist()
    colours: list[tuple[int, ...]]
    if coloured:
        colours = [(code & 255, code >> 8 & 255, code >> 16) for code in used.tolist()]
        numbers = [c[0] for c in colours] if all(len(set(c)) == 1 for c in colours) else None
    elif mode == "P":
        colours = [tuple(palette[3 * code : 3 * code + 3]) or (code,) * 3 for code in used.tolist()]
        # PNG optimisers store a grey mask as a grey palette, renumbering it as they do.
        # They repeat no entry, as a palette of indices that is padded with black does.
        greys = palette[0::3]
        if greys == palette[1::3] == palette[2::3] and len(set(greys)) == len(greys):
            numbers = [colour[0] for colour in colours]
    else:
        colours = [(255 * code if mode == "1" else code,) * 3 for code in used.tolist()]
    return RawMask(str(path), mode, codes, used, counts, numbers, colours)


@dataclass(frozen=True)
class MaskFile:
    """A label that is an image. ``ShapeLabel`` is the other kind."""

    path: str
    cache_key = ()
    is_empty = False

    def read(self, size: tuple[int, ...], exif: str) -> RawMask:
        return read_raw_mask(self.path, exif)

    def drawn_upright(self, size: tuple[int, ...], orientation: int) -> bool | None:
        """For an image of this stored size and orientation. ``None`` if nothing shows it."""
        values, _, _, own_orientation = _stored(self.path)
        if own_orientation == orientation:
            return True
        return values.shape[:2] != size if orientation >= 5 and size[0] != size[1] else None

    def author(self) -> Author:
        with reporting_unreadable(self.path), open(self.path, "rb") as stream:
            if PREDICTED not in stream.read(4096):
                return Author.PERSON
        return Author.CORRECTED if is_edited(Path(self.path)) else Author.MODEL
