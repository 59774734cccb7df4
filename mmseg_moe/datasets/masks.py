"""From the values in a mask file to class indices."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ..errors import InputError
from .images import is_deep, open_image, orientation
from .problems import DataProblem

VOID = 255
# A grey level, or an (r, g, b) colour.
Value = int | tuple[int, ...]


@dataclass
class RawMask:
    """A mask's distinct values, in each way that the file can be read.

    Attributes:
        codes: H×W; ``used`` lists the codes that occur, and ``counts`` their pixels.
        numbers: Each used code as an index or grey level; ``None`` for a mask in true colour.
        colours: Each used code as a colour.
        mode: Pillow's name for the file's pixel format.
    """

    path: str
    mode: str
    codes: np.ndarray
    used: np.ndarray
    counts: np.ndarray
    numbers: list[int] | None
    colours: list[tuple[int, ...]]


def _lossy(image: Image.Image, path: str | Path) -> bool:
    if image.format == "WEBP":
        return b"VP8L" not in Path(path).read_bytes()[:4096]
    return image.format in ("JPEG", "MPO") or "jpeg" in str(image.info.get("compression"))


def _pack_colours(image: Image.Image, path: str | Path) -> np.ndarray:
    packed = np.asarray(image.convert("RGBA")).view("<u4")[..., 0]
    colours, alpha = packed & 0xFFFFFF, packed >> 24
    if alpha.min() != alpha.max() and len(np.unique(packed)) != len(np.unique(colours)):
        raise DataProblem(
            path, "some of its labels differ only in transparency", "Save it without alpha"
        )
    return colours


def read_raw_mask(path: str | Path, exif: str = "auto") -> RawMask:
    with open_image(path) as image:
        if _lossy(image, path):
            raise DataProblem(
                path, "lossy compression (JPEG) has invented labels", "Export it again as PNG"
            )
        mode, coloured = image.mode, len(image.getbands()) > 1
        if mode == "F" or (coloured and is_deep(image)):
            raise DataProblem(
                path, "it holds floats or 16-bit colour", "Save integer labels as PNG"
            )
        if exif != "ignore" and orientation(image) != 1:
            image = ImageOps.exif_transpose(image)
        codes = _pack_colours(image, path) if coloured else np.asarray(image)
        palette = (image.getpalette() or []) if mode == "P" else []

    if mode == "1":
        codes = codes.astype(np.uint8)
    if codes.dtype == np.uint8:
        histogram = np.array(Image.fromarray(codes).histogram())
        used, counts = np.flatnonzero(histogram), histogram[histogram > 0]
    else:
        used, counts = np.unique(codes, return_counts=True)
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


@dataclass
class MaskCoding:
    """Which class each mask value stands for.

    Attributes:
        implicit_void: 255 is void only by convention; the config does not say so.
    """

    by_number: dict[int, int]
    by_colour: dict[tuple[int, ...], int]
    implicit_void: bool = False

    @classmethod
    def from_indices(
        cls, classes: int, palette: Sequence, ignore_index: int | None, reduce_zero_label: bool
    ) -> "MaskCoding":
        by_number = {index + reduce_zero_label: index for index in range(classes)}
        by_number.setdefault(VOID, VOID)
        if reduce_zero_label:
            by_number[0] = VOID
        if ignore_index is not None:
            by_number[ignore_index] = VOID
        by_colour = {tuple(colour): index for index, colour in enumerate(palette)}
        if len(by_colour) < len(palette):  # two classes share a colour, as in ADE20K
            by_colour = {}
        return cls(by_number, by_colour, implicit_void=ignore_index is None)

    @classmethod
    def from_values(cls, mask_values: Sequence[Sequence], classes: Sequence[str]) -> "MaskCoding":
        coding = cls({}, {})
        for value, name in mask_values:
            if name is not None and name not in classes:
                raise InputError(f"mask_values names {name!r}, which is not among {list(classes)}")
            table: dict = coding.by_number if isinstance(value, int) else coding.by_colour
            key = value if isinstance(value, int) else tuple(value)
            if key in table:
                raise InputError(f"mask_values lists {value} twice")
            table[key] = VOID if name is None else list(classes).index(name)
        return coding

    def classes_of(self, mask: RawMask) -> list[int]:
        """The class of each code that ``mask`` uses."""
        numbers = mask.numbers
        if mask.mode == "1" and self.by_number.get(255, VOID) != VOID:
            numbers = [colour[0] for colour in mask.colours]
        as_colours = [self.by_colour.get(colour, -1) for colour in mask.colours]
        if numbers is None or not self.by_number:
            result = as_colours
            values: Sequence[Value] = mask.colours
        else:
            result, values = [self.by_number.get(number, -1) for number in numbers], numbers
            if mask.mode in ("RGB", "RGBA") and -1 not in as_colours:
                if -1 not in result and result != as_colours:
                    raise DataProblem(
                        mask.path,
                        "its greys are valid both as indices and as palette colours",
                        "Say which in the dataset's mask_values",
                    )
                result = as_colours
        if unknown := [value for value, label in zip(values, result, strict=True) if label < 0]:
            shown = ", ".join(map(str, unknown[:8])) + (", ..." if len(unknown) > 8 else "")
            raise DataProblem(
                mask.path,
                f"no class has the {'value' if values is numbers else 'colour'} {shown}",
                "Correct the mask, or give the value a class (or None, for void) in mask_values",
            )
        return result

    def decode(self, mask: RawMask) -> np.ndarray:
        """H×W class indices, with 255 for void."""
        classes = np.array(self.classes_of(mask), np.uint8)
        if mask.codes.dtype != np.uint8:
            return classes[np.searchsorted(mask.used, mask.codes)]
        table = np.zeros(256, np.uint8)
        table[mask.used] = classes
        return table.take(mask.codes)
