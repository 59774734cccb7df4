"""Further folders to train on, each in its own format, with their classes joined by name."""

from mmseg_moe.datasets.class_mapping import ClassMap, map_classes
from mmseg_moe.datasets.class_names import is_background
from mmseg_moe.datasets.index import DatasetIndex
from mmseg_moe.utils.errors import InputError


def _chosen_names(first: DatasetIndex, class_map: ClassMap) -> dict[str, str | None]:
    """The class that each of the first folder's own names became, by ``--classes``."""
    class_of = dict(class_map.values)
    table = first.scan.contents.class_list
    names = {name: class_of.get(name) for name in first.scan.contents.shape_names}
    if table:
        names.update({name: class_of.get(value) for value, name in table.entries()})
    return {name: chosen for name, chosen in names.items() if chosen}


def join_classes(first: DatasetIndex, class_map: ClassMap, more: DatasetIndex) -> ClassMap:
    """Add the new classes of ``more`` to ``class_map``, and return what its own values mean."""
    contents = more.scan.contents
    is_like_first = contents.class_list in (None, first.scan.contents.class_list)
    if is_like_first and not contents.shape_names:
        return ClassMap(class_map.classes, list(class_map.values))
    own = map_classes(more)
    chosen = _chosen_names(first, class_map)
    background = next(filter(is_background, class_map.classes), None)
    is_unnamed = not (chosen or first.options.classes)
    new_names: dict[str | None, str | None] = {None: None}
    for name, pixels in zip(own.classes, own.pixels(more.samples), strict=True):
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
    values = [(value, new_names[name]) for value, name in own.values if name in new_names]
    return ClassMap(class_map.classes, values)


def more_dataset(config: dict, index: DatasetIndex, class_map: ClassMap) -> dict:
    """The data set of one further folder, for a config from ``build_config``."""
    table = index.scan.contents.class_list
    return {
        "type": "LabelledFolder",
        "data_root": index.root,
        "split": "more",
        "metainfo": config["data"]["metainfo"],
        "mask_values": class_map.values,
        "class_list": table.entries() if table else [],
        **index.options.dataset_settings(),
        "pipeline": config["train_pipeline"],
    }
