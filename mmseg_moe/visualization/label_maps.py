import colorsys
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from ..errors import InputError
from ..files import atomic_write

Palette = Sequence[Sequence[int]]
SIGNATURE = "Predicted by mmseg-moe"


def distinct_colours(count: int) -> list[list[int]]:
    """Hues a golden angle apart, so that neighbouring classes never look alike."""
    shades = ((0.75, 0.95), (0.9, 0.65), (0.45, 0.85))
    return [
        [round(255 * part) for part in colorsys.hsv_to_rgb(0.58 + 0.381966 * i, *shades[i % 3])]
        for i in range(count)
    ]


def label_image(labels: np.ndarray, palette: Palette) -> Image.Image:
    """A palette image whose indices are the labels; past 256 classes, 16-bit grey."""
    if len(palette) > 256:
        return Image.fromarray(labels.astype(np.uint16))
    image = Image.fromarray(labels.astype(np.uint8))
    image.putpalette(np.array(palette, np.uint8).tobytes().ljust(768, b"\0"))
    return image


def overlay(rgb: np.ndarray, labels: np.ndarray, palette: Palette) -> Image.Image:
    colours = np.array(palette, np.uint8)[labels]
    return Image.blend(Image.fromarray(rgb), Image.fromarray(colours), 0.55)


def palette_of(dataset_meta: dict) -> list[list[int]]:
    palette = dataset_meta.get("palette") or distinct_colours(len(dataset_meta["classes"]))
    return [[int(part) for part in colour] for colour in palette]


def is_ours(path: Path) -> bool:
    with path.open("rb") as stream:
        return SIGNATURE.encode() in stream.read(2048)


def require_free(path: Path) -> None:
    """Our earlier outputs may be replaced. Anything else may be somebody's ground truth."""
    if path.exists() and not is_ours(path):
        raise InputError(f"{path} exists, and mmseg-moe did not write it. Choose another folder.")


def save_image(image: Image.Image, path: Path) -> None:
    require_free(path)
    with atomic_write(path) as stream:
        if path.suffix == ".jpg":
            image.save(stream, "JPEG", quality=92, comment=SIGNATURE)
        else:
            text = PngInfo()
            text.add_text("Software", SIGNATURE)
            image.save(stream, "PNG", pnginfo=text)


class LabelFolder:
    """Saves a data set's predictions under their images' names, relative to ``root`` if given."""

    def __init__(self, folder: Path, dataset_meta: dict, root: Path | None = None) -> None:
        self.folder, self.meta, self.root = folder, dataset_meta, root
        self._sources: dict[Path, Path] = {}

    def path_for(self, sample: dict, suffix: str = ".png") -> Path:
        image, root = Path(os.path.abspath(sample["img_path"])), self.root
        name = image.relative_to(root) if root and image.is_relative_to(root) else Path(image.name)
        path = self.folder / name.with_suffix(suffix)
        if self._sources.setdefault(path, image) != image:
            raise InputError(f"{image} and {self._sources[path]} would both be saved as {path}")
        for source in filter(None, (image, sample.get("seg_map_path"))):
            if path.resolve() == Path(source).resolve():
                raise InputError(f"{path} is an input. Choose another output folder.")
        return path

    def save(self, sample: dict, labels: np.ndarray) -> None:
        palette = palette_of(self.meta)
        if sample.get("reduce_zero_label"):  # back to the data set's numbering, as MMSeg does
            labels, palette = labels + 1, [[0, 0, 0], *palette]
        save_image(label_image(labels, palette), self.path_for(sample))
