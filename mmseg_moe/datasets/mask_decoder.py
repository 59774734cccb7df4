"""From a label's raw values and names to class indices."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from mmseg_moe.utils import InputError

from .io.masks import IGNORE_INDEX, RawMask, Value
from .problems import DataProblem

BACKGROUND = "background"  # what no shape covers


def is_background(name: str) -> bool:
    return name.strip("_ ").lower() in (BACKGROUND, "bg", "unlabeled", "unlabelled")


def background_of(classes: Sequence[str]) -> int | None:
    """Return the class that is no object: by its name, or the first of two, or the value 0."""
    named = next((number for number, name in enumerate(classes) if is_background(name)), None)
    return 0 if named is None and (len(classes) == 2 or classes[0] in ("0", "0:0:0")) else named


_REMEDY = "Correct the label, or give the value a class (or None, for void) in mask_values"


@dataclass
class MaskDecoder:
    """Which class each mask value stands for.

    Attributes:
        implicit_void: 255 is void only by convention; the config does not say so.
    """

    by_number: dict[int, int]
    by_colour: dict[tuple[int, ...], int]
    implicit_void: bool = False
    by_name: dict[str, int] = field(default_factory=dict)

    @classmethod
    def from_indices(
        cls, classes: int, palette: Sequence, ignore_index: int | None, reduce_zero_label: bool
    ) -> "MaskDecoder":
        first = 1 if reduce_zero_label else 0
        by_number = {first + index: index for index in range(classes)}
        by_number.setdefault(IGNORE_INDEX, IGNORE_INDEX)
        if reduce_zero_label:
            by_number[0] = IGNORE_INDEX
        if ignore_index is not None:
            by_number[ignore_index] = IGNORE_INDEX
        by_colour = {tuple(colour): index for index, colour in enumerate(palette)}
        if len(by_colour) < len(palette):  # two classes share a colour, as in ADE20K
            by_colour = {}
        return cls(by_number, by_colour, implicit_void=ignore_index is None)

    @classmethod
    def from_values(cls, mask_values: Sequence[Sequence], classes: Sequence[str]) -> "MaskDecoder":
        decoder = cls({}, {})
        for value, name in mask_values:
            if name is not None and name not in classes:
                raise InputError(f"mask_values names {name!r}, which is not among {list(classes)}")
            key = value if isinstance(value, int | str) else tuple(value)
            tables: dict[type, dict] = {str: decoder.by_name, tuple: decoder.by_colour}
            table = tables.get(type(key), decoder.by_number)
            if key in table:
                raise InputError(f"mask_values lists {value} twice")
            table[key] = IGNORE_INDEX if name is None else list(classes).index(name)
        # Shapes that are added to the data later join its classes by name.
        for index, name in enumerate(classes):
            decoder.by_name.setdefault(name, index)
            if is_background(name):
                decoder.by_name.setdefault(BACKGROUND, index)
        return decoder

    def classes_of(self, mask: RawMask) -> list[int]:
        """The class of each code that ``mask`` uses."""
        if mask.names is not None:
            unnamed = [n for n in mask.names if n is not None and n not in self.by_name]
            if unnamed:
                raise DataProblem(mask.path, f"no class has the label {unnamed[0]!r}", _REMEDY)
            return [IGNORE_INDEX if name is None else self.by_name[name] for name in mask.names]
        numbers = mask.numbers
        if mask.mode == "1" and self.by_number.get(255, IGNORE_INDEX) != IGNORE_INDEX:
            numbers = [colour[0] for colour in mask.colours]
        as_colours = [self.by_colour.get(colour, -1) for colour in mask.colours]
        if numbers is None or not self.by_number:
            result = as_colours
            values: Sequence[Value] = mask.colours
        else:
            result = [self.by_number.get(n, IGNORE_INDEX if n < 0 else -1) for n in numbers]
            values = numbers
            if mask.mode in ("RGB", "RGBA") and -1 not in as_colours:
                if -1 not in result and result != as_colours:
                    raise DataProblem(
                        mask.path,
                        "its greys are valid both as indices and as palette colours",
                        "Say which in the dataset's mask_values",
                    )
                result = as_colours
        unknown = [value for value, label in zip(values, result, strict=True) if label < 0]
        if unknown:
            shown = ", ".join(map(str, unknown[:8])) + (", ..." if len(unknown) > 8 else "")
            raise DataProblem(
                mask.path,
                f"no class has the {'value' if values is numbers else 'colour'} {shown}",
                _REMEDY,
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
