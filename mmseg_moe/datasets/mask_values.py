"""Working out which class each value in mask files is, or saying why that is ambiguous."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from mmseg_moe.utils import InputError

from .io.masks import RawMask, Value

REST = "rest"  # in --mask-values, every value that is not given
MAX_CLASSES_IN_A_MASK = 48
VOC_BORDER = (224, 224, 192)  # the colour of index 255 in VOC's palette
# Each value in the labels, and its class. None is ignored.
ValueNames = list[tuple[Value, str | None]]


def parse_value(text: str) -> Value:
    text = text.strip()
    if text == REST:
        return text
    if re.fullmatch(r"-?\d+", text):
        return int(text)
    if re.fullmatch(r"#[0-9a-fA-F]{6}", text):
        return tuple(bytes.fromhex(text[1:]))
    if re.fullmatch(r"\d+:\d+:\d+", text):
        rgb = tuple(map(int, text.split(":")))
        if max(rgb) < 256:
            return rgb
    raise InputError(f"{text!r} is not a mask value. Write a number, R:G:B or #rrggbb.")


def format_value(value: Value) -> str:
    return str(value) if isinstance(value, int | str) else ":".join(map(str, value))


class MaskValues:
    """The values that a folder of masks holds."""

    def __init__(self, masks: Iterable[RawMask]) -> None:
        self.numbers: Counter = Counter()
        self.colours: Counter = Counter()
        self.example: dict[Value, str] = {}
        self.in_colour = False
        self.mixes_255_with_objects = False
        self._index_of: dict[Value, int] = {}
        self._sets: list[set] = []
        for mask in masks:
            self._add(mask)

    def _add(self, mask: RawMask) -> None:
        numbers = mask.numbers or []
        counts = mask.counts.tolist()
        self._sets.append(set(numbers or mask.colours) - {255})
        self.in_colour |= mask.numbers is None
        self.mixes_255_with_objects |= 255 in numbers and not set(numbers) <= {0, 255}
        readings: list[tuple] = [(numbers, self.numbers), (mask.colours, self.colours)]
        for values, totals in readings:
            for value, count in zip(values, counts, strict=False):
                if (value if isinstance(value, int) else value[0]) < 0:  # no data
                    continue
                totals[value] += count
                self.example.setdefault(value, mask.path)
        if mask.mode == "P" and len(set(mask.colours)) == len(mask.colours):
            # Palettes that number one colour differently leave only the colours meaningful.
            for colour, index in zip(mask.colours, numbers, strict=True):
                self.in_colour |= self._index_of.setdefault(colour, index) != index

    def is_soft_black_and_white(self) -> bool:
        """Whether the greys are only a blur between the two."""
        greys = Counter({level: n for level, n in self.numbers.items() if 0 < level < 255})
        if self.in_colour or len(greys) < 8 or not 240 <= max(self.numbers) <= 255:
            return False
        commonest = max((n for level, n in greys.items() if 24 < level < 232), default=0)
        return 0 in self.numbers and commonest < 0.2 * greys.total() < 0.02 * self.numbers.total()

    def _cannot_be_classes(self) -> bool:
        """Whether they number objects, in each image or throughout, or are a photo's own."""
        sizes = [len(values) for values in self._sets]
        count_up = np.mean([values == set(range(len(values))) for values in self._sets]) >= 0.9
        has_usual_size = max(Counter(sizes).values()) > len(sizes) / 2
        vary = (not has_usual_size and max(sizes) > 6) or min(sizes) > 24
        holders = Counter(value for values in self._sets for value in values)
        lone = [*holders.values()].count(1)
        are_unique = len(sizes) > 3 and lone > max(12, 0.9 * len(holders))
        common = [value for value, count in holders.items() if count > 0.7 * len(sizes)]
        are_unique |= len(holders) > 32 and len(common) < 2
        return (count_up and vary) or are_unique or max(sizes) > MAX_CLASSES_IN_A_MASK

    def _ambiguous(self, found: Counter, cause: str) -> InputError:
        lines = [
            f"  {format_value(value):>11}  {100 * count / found.total():6.2f} %"
            f"  in {self.example[value]}"
            for value, count in found.most_common(16)
        ]
        return InputError(
            "\n".join([f"{cause}. The masks hold {len(found)} values:", *lines])
            + "\nPass --mask-values with each class's value, in the order of --classes, and "
            f"--void with any value to ignore. `{REST}` stands for all other values."
        )

    def mapping(
        self,
        classes: Sequence[str],
        values: Sequence[Sequence[Value]] | None = None,
        void: Sequence[Value] = (),
    ) -> ValueNames:
        """``(value, class name or None)`` for every value. ``values`` has each class's."""
        given = [*void, *(value for group in values or () for value in group)]
        in_colour = self.in_colour or any(isinstance(value, tuple) for value in given)
        found = self.colours if in_colour else self.numbers

        def same_kind(value: Value) -> Value:
            return (value,) * 3 if in_colour and isinstance(value, int) else value

        void = [same_kind(value) for value in void]
        black_and_white = values is None or [list(own) for own in values] == [[0], [255]]
        if len(classes) == 2 and black_and_white and not void and self.is_soft_black_and_white():
            values = [range(128), range(128, 256)]
        if values is None:
            values = [[value] for value in self._guess(found, len(classes), void, in_colour)]
        if len(values) != len(classes):
            raise InputError(f"--mask-values has {len(values)} entries for {len(classes)} classes")
        others = sorted(set(found) - set(map(same_kind, given)))
        if others[-1:] == [255] and 254 not in found and self.mixes_255_with_objects:
            others.pop()  # it is void, as it would be without `rest`
        void, *values = (
            [v for one in group for v in (others if one == REST else [one])]
            for group in (void, *values)
        )
        named = zip(classes, values, strict=True)
        pairs: ValueNames = [(same_kind(value), name) for name, group in named for value in group]
        pairs += [(value, None) for value in void]
        if len(dict(pairs)) < len(pairs):
            raise InputError("--mask-values and --void must not repeat a value")
        if 255 in found and 255 not in dict(pairs) and self.mixes_255_with_objects:
            pairs.append((255, None))
        if VOC_BORDER in found and VOC_BORDER not in dict(pairs):
            pairs.append((VOC_BORDER, None))
        unknown = [format_value(value) for value in found if value not in dict(pairs)]
        if unknown:
            raise self._ambiguous(found, f"No class has the value {', '.join(unknown[:8])}")
        return pairs

    def by_value(self, void: Sequence[Value]) -> list[Value]:
        """The values that are classes, where nothing names them."""
        if self.is_soft_black_and_white() and not void:
            return [0, 255]
        found = self.colours if self.in_colour else self.numbers
        ignored = {*void, *((v,) * 3 for v in void if isinstance(v, int)), VOC_BORDER}
        present = sorted(value for value in found if value not in ignored)
        rare = sum(count for _, count in found.most_common()[8:]) / max(found.total(), 1)
        indices = not self.in_colour and max(set(present) - {255}, default=0) < 200
        middle = sum(found[value] for value in present[1:-1]) / max(found.total(), 1)
        soft_edges = not (indices or self.in_colour) and 0 < middle < 0.02 and present[-2] >= 240
        if soft_edges or (len(present) > 32 and rare < 0.05 and not indices):
            raise self._ambiguous(found, "The masks seem to have been smoothed or resized")
        if self._cannot_be_classes():
            raise InputError(
                f"The masks hold {len(found)} values, which seem to number objects, or to be "
                f"a photo's, as in {[*self.example.values()][-1]}. For objects, pass --classes "
                f"background,object --mask-values 0,{REST}. For a colour that is painted on the "
                f"photo, pass --classes background,object --mask-values {REST},R:G:B. If they are "
                "classes, name them with --classes."
            )
        gaps = [] if self.in_colour else [high - low for low, high in pairwise(present)]
        # Beside class numbers 255 is void. Beside grey levels it is white.
        uneven = gaps and max(gaps) - min(gaps) > 1
        if uneven and present[-1] == 255 and present[-2] < max(64, 4 * len(present)):  # type: ignore[operator]
            present.remove(255)
        return present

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
        if len(present) == classes:
            rounding = 1 if min(gaps) > 1 else 0
            if max(gaps) - min(gaps) <= rounding:  # evenly spaced
                return present
        raise self._ambiguous(found, f"The values do not match {classes} classes")
