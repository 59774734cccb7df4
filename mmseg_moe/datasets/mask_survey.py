"""Working out what the values in a folder of masks mean, or saying why that is ambiguous."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from ..errors import InputError
from .masks import RawMask, Value


def parse_value(text: str) -> Value:
    text = text.strip()
    if re.fullmatch(r"-?\d+", text):
        return int(text)
    if re.fullmatch(r"#[0-9a-fA-F]{6}", text):
        return tuple(bytes.fromhex(text[1:]))
    if re.fullmatch(r"\d+:\d+:\d+", text) and max(rgb := tuple(map(int, text.split(":")))) < 256:
        return rgb
    raise InputError(f"{text!r} is not a mask value. Write a number, R:G:B or #rrggbb.")


def _spell(value: Value) -> str:
    return str(value) if isinstance(value, int) else ":".join(map(str, value))


class MaskSurvey:
    def __init__(self) -> None:
        self.numbers: Counter = Counter()
        self.colours: Counter = Counter()
        self.example: dict[Value, str] = {}
        self.in_colour = False
        self.mixes_255_with_objects = False
        self._index_of: dict[Value, int] = {}

    def add(self, mask: RawMask) -> None:
        numbers, counts = mask.numbers or [], mask.counts.tolist()
        self.in_colour |= mask.numbers is None
        self.mixes_255_with_objects |= 255 in numbers and not set(numbers) <= {0, 255}
        readings: list[tuple] = [(numbers, self.numbers), (mask.colours, self.colours)]
        for values, totals in readings:
            for value, count in zip(values, counts, strict=False):
                totals[value] += count
                self.example.setdefault(value, mask.path)
        if mask.mode == "P" and len(set(mask.colours)) == len(mask.colours):
            # Palettes that number one colour differently leave only the colours meaningful.
            for colour, index in zip(mask.colours, numbers, strict=True):
                self.in_colour |= self._index_of.setdefault(colour, index) != index

    def _ambiguous(self, found: Counter, cause: str) -> InputError:
        lines = [
            f"  {_spell(value):>11}  {100 * count / found.total():6.2f} %  in {self.example[value]}"
            for value, count in found.most_common(40)
        ]
        return InputError(
            "\n".join([f"{cause}. The masks hold {len(found)} values:", *lines])
            + "\nPass --mask-values with each class's value, in the order of --classes, and "
            "--void with any value to ignore."
        )

    def mapping(
        self,
        classes: Sequence[str],
        values: Sequence[Sequence[Value]] | None = None,
        void: Sequence[Value] = (),
    ) -> list[tuple[Value, str | None]]:
        """``(value, class name or None)`` for every value. ``values`` has each class's."""
        given = [*void, *(value for group in values or () for value in group)]
        in_colour = self.in_colour or any(isinstance(value, tuple) for value in given)
        found = self.colours if in_colour else self.numbers

        def same_kind(value: Value) -> Value:
            return (value,) * 3 if in_colour and isinstance(value, int) else value

        void = [same_kind(value) for value in void]
        if values is None:
            values = [[value] for value in self._guess(found, len(classes), void, in_colour)]
        if len(values) != len(classes):
            raise InputError(f"--mask-values has {len(values)} entries for {len(classes)} classes")
        pairs: list[tuple[Value, str | None]] = [
            (same_kind(value), name)
            for name, group in zip(classes, values, strict=True)
            for value in group
        ]
        pairs += [(value, None) for value in void]
        if len(dict(pairs)) < len(pairs):
            raise InputError("--mask-values and --void must not repeat a value")
        if 255 in found and 255 not in dict(pairs) and self.mixes_255_with_objects:
            pairs.append((255, None))
        if unknown := [_spell(value) for value in found if value not in dict(pairs)]:
            raise self._ambiguous(found, f"No class has the value {', '.join(unknown[:8])}")
        return pairs

    def _guess(self, found: Counter, classes: int, void: list[Value], in_colour: bool) -> list:
        present = sorted(value for value in found if value not in void)
        if in_colour:
            if classes == len(present) == 2 and present[0] == (0, 0, 0):
                return present
            raise self._ambiguous(found, "Colours do not say which class they are")
        if classes == 2 and present == [0, 255]:
            return present
        indices = [index for index in range(classes + len(void)) if index not in void][:classes]
        others = [value for value in present if value != 255]
        if set(others) <= set(indices):
            lone_255 = not self.mixes_255_with_objects or len(present) == classes
            if 255 in present and lone_255:
                raise self._ambiguous(found, "255 may be a class or void")
            if indices[0] == 0 and 0 not in present:
                raise self._ambiguous(found, "The classes may be numbered from 0 or from 1")
            return indices
        gaps = [high - low for low, high in pairwise(present)]
        if len(present) == classes and max(gaps) - min(gaps) <= (min(gaps) > 1):  # evenly spaced
            return present
        raise self._ambiguous(found, f"The values do not match {classes} classes")
