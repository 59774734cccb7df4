"""An image file's contents: every band, at its depth."""

from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from ..problems import DataProblem

# Just under the size at which Pillow itself refuses a file.
MAX_PIXELS = 175_000_000
MAX_BYTES = 4 * 2**30
MAX_BANDS = 256
MAX_TINT = {"8-bit": 8, "16-bit": 0, "float": 0}  # lossy codecs leave the bands of grey apart


def require_within_limits(path: str | Path, pixels: int, size: int = 0) -> None:
    if pixels > MAX_PIXELS or size > MAX_BYTES:
        limit = f"{MAX_PIXELS // 10**6} megapixels" if pixels > MAX_PIXELS else "4 GiB of values"
        raise DataProblem(path, f"it has more than {limit}", "Cut it into tiles")


def upright(array: np.ndarray, orientation: int) -> np.ndarray:
    """Apply an EXIF or TIFF orientation."""
    if orientation >= 5:
        array = array.swapaxes(0, 1)
    if orientation in (3, 4, 7, 8):
        array = array[::-1]
    return np.ascontiguousarray(array[:, ::-1] if orientation in (2, 3, 6, 7) else array)


def depth_of(dtype: np.dtype) -> str:
    return "float" if dtype.kind == "f" else "8-bit" if dtype == np.uint8 else "16-bit"


def describe_kind(bands: int, depth: str) -> str:
    return f"1 band, {depth}" if bands == 1 else f"{bands} bands, {depth}"


@dataclass
class Raster:
    """An image's pixels, with what its file says of them.

    Attributes:
        pixels: H×W×bands, in the file's order.
        missing: H×W, where the file marks no data.
        transparency: The last band is an alpha channel, not a measurement.
        orientation: The EXIF orientation that its tags ask for, which has not been applied.
    """

    name: str
    pixels: np.ndarray
    missing: np.ndarray | None = None
    transparency: bool = False
    orientation: int = 1

    def turned(self) -> "Raster":
        missing = None if self.missing is None else upright(self.missing, self.orientation)
        pixels = upright(self.pixels, self.orientation)
        return replace(self, pixels=pixels, missing=missing, orientation=1)

    @property
    def kind(self) -> tuple[int, str]:
        """The number of bands, less any alpha, and their depth."""
        bands = self.pixels.shape[2]
        return bands - 1 if self.transparency else bands, depth_of(self.pixels.dtype)

    def _refusal(self, expected: str) -> DataProblem:
        cause = f"it has {describe_kind(*self.kind)}, and the model expects {expected}"
        return DataProblem(self.name, cause, "Use such images, or run `train` on data like this")

    def _without_alpha(self) -> np.ndarray:
        if not self.transparency:
            return self.pixels
        colour = self.pixels[..., :-1]
        alpha = self.pixels[..., -1]
        if (
            (colour[::7, ::7] == colour[0, 0]).all()
            and (colour == colour[0, 0]).all()
            and np.ptp(alpha)
        ):
            cause = "its picture is only in its alpha channel"
            raise DataProblem(self.name, cause, "Save it without transparency")
        return np.ascontiguousarray(colour)

    def as_photo(self) -> np.ndarray:
        """H×W×3 RGB bytes."""
        if self.kind not in ((1, "8-bit"), (3, "8-bit")):
            raise self._refusal("8-bit RGB or grey")
        pixels = self._without_alpha()
        return pixels if pixels.shape[2] == 3 else cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)

    def as_bands(self, bands: int, depth: str) -> np.ndarray:
        pixels = self.pixels if self.pixels.shape[2] == bands else self._without_alpha()
        if (bands, pixels.shape[2]) == (1, 3) and np.ptp(pixels, axis=2).max() <= MAX_TINT[depth]:
            pixels = pixels[..., 1:2]  # grey, saved as RGB
        if (pixels.shape[2], depth_of(pixels.dtype)) != (bands, depth):
            raise self._refusal(describe_kind(bands, depth))
        return pixels
