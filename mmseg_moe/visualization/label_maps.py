"""Label maps and overlays, and writing them with the stamp that lets us replace them."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

from mmseg_moe.datasets.io.masks import PREDICTED, count_codes
from mmseg_moe.datasets.io.raster import Raster
from mmseg_moe.utils import Output
from mmseg_moe.utils.palettes import distinct_colours


@cache
def _installed() -> list[str]:
    from matplotlib import font_manager  # a head alone has no use for matplotlib

    # Not matplotlib's own list, which misses fonts that were installed after it was cached.
    paths = (path for path in font_manager.findSystemFonts() if "LastResort" not in path)
    return sorted(paths, key=lambda path: ("Regular" not in path, "Sans" not in path, path))


def _has_letters(path: str, text: str) -> bool:
    from matplotlib import ft2font

    with suppress(OSError, RuntimeError):
        font = ft2font.FT2Font(path)
        return font.scalable and all(font.get_char_index(ord(letter)) for letter in text)
    return False


@cache
def text_and_font(name: str, index: int) -> tuple[str, str]:
    """The text to draw for class ``index``, and a font's path. Without a font, its number."""
    from matplotlib import font_manager

    text = " ".join(name.split())[:24]
    usual = str(font_manager.findfont("DejaVu Sans"))
    if _has_letters(usual, text):
        return text, usual
    font = next((path for path in _installed() if _has_letters(path, text)), None)
    return (text, font) if font else (f"class {index}", usual)


Palette = Sequence[Sequence[int]]
OPACITY = 0.55
STRIP_PIXELS = 2**22
LONGEST_JPEG_SIDE = 65500


def palette_of(dataset_meta: dict) -> list[list[int]]:
    palette = dataset_meta.get("palette") or distinct_colours(len(dataset_meta["classes"]))
    return [[int(part) for part in colour] for colour in palette]


def colour_table(palette: Palette) -> np.ndarray:
    """Padded with black, which is void's colour."""
    return np.pad(np.array(palette, np.uint8), ((0, max(0, 256 - len(palette))), (0, 0)))


def to_viewable_rgb(raster: Raster) -> np.ndarray:
    """RGB bytes of any image: a photo as it is, or else up to three bands, stretched."""
    bands, depth = raster.kind
    if depth == "8-bit" and bands in (1, 3):
        return raster.as_photo()
    shown = [0, 1, 2] if bands in (3, 4) else np.linspace(0, bands - 1, 3).astype(int)
    result = np.zeros((*raster.pixels.shape[:2], 3), np.uint8)
    for channel, band in enumerate(shown):
        values = raster.pixels[..., band].astype(np.float32)
        valid = np.isfinite(values) if raster.missing is None else ~raster.missing
        sample = values[valid][:: max(1, values.size // 10**5)]
        if len(sample):
            low, high = np.percentile(sample, [1, 99])
            stretched = (values - low) * (255 / (high - low or 1))
            result[..., channel] = np.where(valid, stretched, 0).clip(0, 255)
    return result


def blend(
    rgb: np.ndarray, labels: np.ndarray, palette: Palette, out: np.ndarray | None = None
) -> np.ndarray:
    """The classes' colours over the image. ``out`` may be the image itself."""
    table = colour_table(palette)
    step = max(1, STRIP_PIXELS // labels.shape[1])
    out = np.empty_like(rgb) if out is None else out
    for top in range(0, len(labels), step):
        strip = np.s_[top : top + step]
        colours = table.take(labels[strip], 0)
        out[strip] = cv2.addWeighted(rgb[strip], 1 - OPACITY, colours, OPACITY, 0)
    return out


@lru_cache(maxsize=1024)
def _legend_row(name: str, index: int, colour: tuple, height: int) -> np.ndarray:
    text, path = text_and_font(name, index)
    font = ImageFont.truetype(path, round(0.75 * height))
    gap = max(1, height // 7)
    row = Image.new("RGB", (height + round(font.getlength(text)) + 3 * gap, height), (24, 24, 24))
    pen = ImageDraw.Draw(row)
    pen.rectangle((gap, gap, height - gap - 1, height - gap - 1), fill=colour)
    pen.text((height + gap, height / 2), text, "white", font, anchor="lm")
    return np.asarray(row)


def add_legend(
    picture: np.ndarray, labels: np.ndarray, classes: Sequence[str], palette: Palette
) -> None:
    """Along the bottom edge, in at most a third of the picture: the largest classes first."""
    used, counts = count_codes(labels)
    height, width = labels.shape
    row_height = max(12, min(height, width) // 28)
    left = 0
    top = height - row_height
    for index in (int(k) for k in used[np.argsort(-counts)] if k < len(classes)):
        row = _legend_row(str(classes[index]), index, tuple(palette[index]), row_height)[:, :width]
        if left + row.shape[1] > width:
            left = 0
            top = top - row_height
        if top < 2 * height / 3:
            return
        picture[top : top + row_height, left : left + row.shape[1]] = row
        left += row.shape[1]


def overlay(
    rgb: np.ndarray, labels: np.ndarray, classes: Sequence[str], palette: Palette
) -> np.ndarray:
    """Blended in place, where ``rgb`` can be written to."""
    picture = blend(rgb, labels, palette, rgb if rgb.flags.writeable else None)
    add_legend(picture, labels, classes, palette)
    return picture


def _mark(output: Output) -> str:
    return f"{PREDICTED.decode()} {output.stamp}"


def write_png(image: Image.Image, output: Output) -> None:
    text = PngInfo()
    text.add_text("Software", _mark(output))
    with output.writing() as path:
        image.save(path, "PNG", pnginfo=text, compress_level=3)


def write_labels(labels: np.ndarray, palette: Palette, output: Output) -> None:
    """A palette image whose indices are the labels; past 256 classes, 16-bit grey."""
    dtype = np.uint16 if len(palette) > 256 else np.uint8
    image = Image.fromarray(labels.astype(dtype, copy=False))
    if len(palette) <= 256:
        image.putpalette(colour_table(palette).tobytes())
    write_png(image, output)


def write_jpeg(rgb: np.ndarray, output: Output) -> None:
    """It overwrites ``rgb``, so that OpenCV can encode a very large image without a copy of it."""
    step = -(-max(rgb.shape) // LONGEST_JPEG_SIDE)
    bgr = np.ascontiguousarray(rgb[::step, ::step])
    cv2.cvtColor(bgr, cv2.COLOR_RGB2BGR, dst=bgr)
    content = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, 92])[1].tobytes()
    comment = _mark(output).encode()
    after_header = 4 + int.from_bytes(content[4:6], "big")
    segment = b"\xff\xfe" + (len(comment) + 2).to_bytes(2, "big") + comment
    output.write(content[:after_header] + segment + content[after_header:])
