"""Further folders to train on, each in its own format, with their classes joined by name."""

from dataclasses import replace

from mmseg_moe.datasets.class_mapping import ClassMap, map_classes
from mmseg_moe.datasets.folder_scan import FolderScan
from mmseg_moe.datasets.mask_decoder import is_background
from mmseg_moe.utils import InputError


def _chosen_names(first: FolderScan, class_map: ClassMap) -> dict[str, str | None]:
    """The class that each of the first folder's own names became, by ``--classes``."""
    class_of = dict(class_map.values)
    table = first.contents.class_list
    names = {name: class_of.get(name) for name in first.contents.shape_names}
    if table:
        names.update({name: class_of.get(value) for value, name in table.entries()})
    return {name: chosen for name, chosen in names.items() if chosen}


def _whites_would_be_lost(more: FolderScan, class_map: ClassMap) -> bool:
    """Whether its masks are black and white, where the first folder's have no class for white."""
    numbers = {number for s in more.samples if s.mask for number in s.mask.numbers or ()}
    is_stated = 255 in more.options.void
    return numbers == {0, 255} and not is_stated and not dict(class_map.values).get(255)


def join_classes(first: FolderScan, class_map: ClassMap, more: FolderScan) -> ClassMap:
    """Add the new classes of ``more`` to ``class_map``, and return what its own values mean."""
    has_shapes = bool(more.contents.shape_names)
    if more.contents.class_list in (None, first.contents.class_list) and not has_shapes:
        if _whites_would_be_lost(more, class_map):
            return map_classes(more, replace(more.options, classes=list(class_map.classes)))
        return ClassMap(class_map.classes, list(class_map.values))
    # This folder names its classes, and those are joined by name below.
    options = replace(more.options, classes=None, mask_values=None)
    if more.options.mask_values and not has_shapes:
        options = more.options
    more_map = map_classes(more, options)
    chosen = _chosen_names(first, class_map)
    background = next(filter(is_background, class_map.classes), None)
    is_unnamed = not (chosen or first.options.classes)
    new_names: dict[str | None, str | None] = {None: None}
    for name, pixels in zip(more_map.classes, more_map.pixels(more.samples), strict=True):
        if name in class_map.classes or name in chosen:
            new_names[name] = chosen.get(name, name)
        elif is_background(name):
            new_names[name] = background
        elif pixels and is_unnamed:
            raise InputError(
                f"{more.root} has the class {name!r}, and {first.root} does not name its classes. "
                "Name those with --classes, so that the two can be joined."
            )
        elif pixels:
            class_map.classes.append(name)
            new_names[name] = name
    values = [(value, new_names[name]) for value, name in more_map.values if name in new_names]
    return ClassMap(class_map.classes, values)


def folder_dataset(scan: FolderScan, class_map: ClassMap) -> dict:
    """Return the settings of a ``LabelledFolder`` that reads this folder as these classes."""
    table = scan.contents.class_list
    settings = dict(type="LabelledFolder", data_root=scan.root, mask_values=class_map.values)
    class_list = table.entries() if table else []
    return {**settings, "class_list": class_list, **scan.options.dataset_settings()}
