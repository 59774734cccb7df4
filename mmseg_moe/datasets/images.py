"""Reading image files, and refusing those that would be misread."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from .problems import DataProblem

# The last few cannot be read. They are listed so that they get reported, not skipped.
IMAGE_SUFFIXES = (
    ".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".gif",
    ".heic", ".heif", ".avif", ".jp2",
)  # fmt: skip
# Just under the size at which Pillow itself refuses a file.
MAX_PIXELS = 175_000_000
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM", "GIF")


@contextmanager
def open_image(path: str | Path) -> Iterator[Image.Image]:
    """Open a file by its header. Any failure to decode it within the block names the file."""
    too_large = DataProblem(
        path, f"it has more than {MAX_PIXELS // 10**6} megapixels", "Cut it into tiles"
    )
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            with Image.open(path, formats=_FORMATS) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise too_large
                yield image
    except DataProblem:
        raise
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise DataProblem(path, f"it cannot be read ({error})", "Replace or remove it") from error


def orientation(image: Image.Image) -> int:
    tag = image.getexif().get(ExifTags.Base.Orientation, 1)
    return tag if tag in range(1, 9) else 1


def is_deep(image: Image.Image) -> bool:
    """Pillow reports 16-bit colour as RGB and drops the low bytes, so ask its decoder too."""
    arguments = [tile[3] for tile in getattr(image, "tile", ())]
    if image.format == "PPM" and any(isinstance(a[-1], int) and a[-1] > 255 for a in arguments):
        return True
    decoder = str(arguments)
    return image.mode.startswith(("I", "F")) or any(f";16{end}" in decoder for end in "BLN")


def _turns_to_match(image: Image.Image, path: str | Path, mask_path: str | Path) -> bool:
    """Whether the mask was drawn on the image as displayed, rather than as stored."""
    with open_image(mask_path) as mask:
        if orientation(mask) == orientation(image):
            return True
        if orientation(image) >= 5 and image.width != image.height:
            return mask.size != image.size
    raise DataProblem(
        path,
        "its EXIF tag turns or mirrors it, and the sizes do not show which way its mask was drawn",
        "Set exif='apply' if masks match the images as displayed, or exif='ignore' if they match "
        "the stored pixels (in `init`, --exif)",
    )


def read_image(
    path: str | Path, mask_path: str | Path | None = None, exif: str = "auto"
) -> np.ndarray:
    """Return H×W×3 RGB bytes: upright, or turned the way the mask is."""
    with open_image(path) as image:
        if is_deep(image):
            raise DataProblem(
                path, "it has more than 8 bits a channel", "Scale its range to 0-255 and save that"
            )
        turn = exif != "ignore" and orientation(image) != 1
        # Pillow turns a TIFF as it decodes, so there the stored pixels are not to be had.
        if turn and exif == "auto" and mask_path and image.format != "TIFF":
            turn = _turns_to_match(image, path, mask_path)
        upright = ImageOps.exif_transpose(image) if turn else image
        return np.asarray(upright if upright.mode == "RGB" else upright.convert("RGB"))


def require_same_size(image: tuple[int, ...], mask: tuple[int, ...], mask_path: str | Path) -> None:
    if image[:2] != mask[:2]:
        raise DataProblem(
            mask_path,
            f"it is {mask[1]}×{mask[0]} and its image is {image[1]}×{image[0]}",
            "Export both at one size",
        )
