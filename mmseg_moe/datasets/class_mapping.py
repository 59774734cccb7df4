"""A data folder's classes, and which of them each mask value and each shape's name is."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mmseg_moe.utils import InputError
from mmseg_moe.utils.palettes import distinct_colours

from .analysis.sample_stats import SampleStats
from .folder_scan import DataOptions, FolderScan
from .io.masks import IGNORE_INDEX, RawMask, Value
from .mask_decoder import BACKGROUND, MaskDecoder, is_background
from .mask_values import VOC_BORDER, MaskValues, ValueNames, format_value
from .problems import raise_problems
from .samples import ClassList


@dataclass
class ClassMap:
    """``values`` is a config's ``mask_values``. ``colours`` are a trained model's, if any."""

    classes: list[str]
    values: ValueNames
    colours: list[list[int]] | None = None

    @property
    def palette(self) -> list[list[int]]:
        if self.colours:
            return self.colours
        in_masks = {name: list(value) for value, name in self.values if isinstance(value, tuple)}
        if all(name in in_masks for name in self.classes):
            return [in_masks[name] for name in self.classes]
        return distinct_colours(len(self.classes))

    def areas_and_outlines(self, samples: Sequence[SampleStats]) -> tuple[np.ndarray, np.ndarray]:
        """Two arrays of images × classes: the pixels, and the length of their borders."""
        decoder = MaskDecoder.from_values(self.values, self.classes)
        count = len(self.classes)
        areas, outlines = np.zeros((2, len(samples), count + 1))
        for row, stats in enumerate(samples):
            assert stats.mask is not None
            labels = np.minimum(decoder.classes_of(stats.mask), count)
            np.add.at(areas[row], labels, stats.mask.counts)
            np.add.at(outlines[row], labels, stats.outlines)
        return areas[:, :count], outlines[:, :count]

    def pixels(self, samples: Sequence[SampleStats]) -> np.ndarray:
        """Return the number of pixels of each class."""
        return self.areas_and_outlines(samples)[0].sum(0)


def _rename(own: list[str], given: Sequence[str], notes: list[str]) -> tuple[list[str], list[str]]:
    """The classes, and the one that each of the data's ``own`` names becomes."""
    background = next((name for name in own if is_background(name)), None)
    things = [name for name in own if name != background]
    classes = list(given)
    if set(things) <= set(given) or set(given) - {background} <= set(things):
        rest = next((n for n in given if n == background or is_background(n)), None)
        if rest is None and background == own[0] and given[0] not in own and classes[1:] == things:
            rest = given[0]
            notes.append(f"--classes renames {background} to {rest}")
        dropped = [name for name in things if name not in given]
        if rest is None and (background or dropped):
            rest = background or BACKGROUND
            classes.insert(0, rest)
        if dropped:
            notes.append(f"Not in --classes, so taken as {rest}: {', '.join(dropped)}")
        return classes, [name if name in classes else str(rest) for name in own]
    if background and len(given) == len(things):
        classes.insert(own.index(background), background)
    if len(classes) != len(own) or any(
        a != b and b in own for a, b in zip(own, classes, strict=True)
    ):
        raise InputError(
            f"The data's classes are {', '.join(own)}. --classes must pick from those, or rename "
            "them all in that order."
        )
    return classes, classes


def _table_values(table: ClassList, found: MaskValues) -> Sequence[Value]:
    """A table may give numbers, colours or both, and masks may hold either."""
    assert table.values
    if not table.colours:
        return table.values
    if set(found.colours) <= {*table.colours, VOC_BORDER} or found.in_colour:
        return table.colours
    if table.values != table.colours:
        return table.values
    rows = range(len(table.names))
    return rows if set(found.numbers) <= {*rows, IGNORE_INDEX} else table.colours


def _map_mask_files(
    masks: Sequence[RawMask], table: ClassList | None, options: DataOptions, notes: list[str]
) -> ClassMap:
    found = MaskValues(masks)
    values = options.mask_values
    if table and table.values and values is None:
        ignored = list(dict.fromkeys([*options.void, *table.ignored_values]))
        classes = list(dict.fromkeys(table.names))
        rows = list(zip(_table_values(table, found), table.names, strict=True))
        values = [[v for v, name in rows if name == own and v not in ignored] for own in classes]
        return ClassMap(classes, found.mapping(classes, values, ignored))
    classes = list(options.classes or (table.names if table else ()))
    if not classes:
        values = values or [[value] for value in found.by_value(options.void)]
        classes = ["+".join(map(format_value, group)) for group in values]
        notes.append(
            "The data names no classes, so they are named by their values. To name them, pass "
            "--classes or add a classes.txt; to ignore a value, pass --void."
        )
    elif len(classes) == 1:
        classes.insert(0, BACKGROUND)
    return ClassMap(classes, found.mapping(classes, values, options.void))


def _map_shapes(names: Sequence[str], is_all_covered: bool, given: Sequence[str]) -> ClassMap:
    if is_all_covered and len(names) > 1 and not any(map(is_background, [*names, *given])):
        return ClassMap(list(names), [(name, name) for name in names])
    class_of = {name: BACKGROUND if is_background(name) else name for name in [BACKGROUND, *names]}
    return ClassMap(list(dict.fromkeys(class_of.values())), [*class_of.items()])


def _join_shapes(result: ClassMap, names: Sequence[str], notes: list[str]) -> None:
    """Add shapes to the classes of mask files."""
    background = next(filter(is_background, result.classes), None)
    if background is None:
        notes.append("The masks have no background class, so what no shape covers is ignored")
    for name in dict.fromkeys([BACKGROUND, *names]):
        if is_background(name) and name not in result.classes:
            result.values.append((name, background))
            continue
        result.values.append((name, name))
        if name not in result.classes:
            result.classes.append(name)


def _map_classes(scan: FolderScan, options: DataOptions) -> ClassMap:
    given = options.classes
    if given is not None and (len(set(given)) < len(given) or not all(given)):
        raise InputError("--classes needs distinct names, none of them empty")
    contents = scan.contents
    labels = [stats.mask for stats in scan.samples if stats.mask]
    files = [mask for mask in labels if mask.names is None]
    table = contents.class_list
    if not files:
        if options.mask_values:
            raise InputError(f"--mask-values is for mask files, and this is {contents.format}")
        is_all_covered = not any(BACKGROUND in (mask.names or ()) for mask in labels)
        result = _map_shapes(contents.shape_names, is_all_covered, given or ())
    else:
        result = _map_mask_files(files, table, options, scan.notes)
        if len(files) < len(labels):
            if not (table or given):
                raise InputError(
                    f"{scan.root} has shapes ({', '.join(contents.shape_names)}), and masks that "
                    f"do not name their values ({', '.join(result.classes)}). Name those with "
                    "--classes or a classes.txt, so that the two can be joined."
                )
            _join_shapes(result, contents.shape_names, scan.notes)
    data_names_values = not files or (table and table.values and not options.mask_values)
    if given and data_names_values:
        classes, new_names = _rename(result.classes, given, scan.notes)
        renamed = dict(zip(result.classes, new_names, strict=True))
        values = [(value, name and renamed[name]) for value, name in result.values]
        result = ClassMap(classes, values)
    if not 2 <= len(result.classes) <= IGNORE_INDEX:
        raise InputError(
            f"There must be 2 to {IGNORE_INDEX} classes, background included, not "
            f"{len(result.classes)}"
        )
    return result


def map_classes(scan: FolderScan, options: DataOptions | None = None) -> ClassMap:
    """Work out a folder's classes, by the options that it was read with unless others are given."""
    try:
        return _map_classes(scan, options or scan.options)
    except InputError:
        raise_problems(scan.problems)  # a file that could not be read may be the cause
        raise
