"""Further folders to train on, each in its own format, with their classes joined by name."""

from mmseg_moe.datasets.class_mapping import ClassMap, map_classes
from mmseg_moe.datasets.class_names import is_background
from mmseg_moe.datasets.index import DatasetIndex
from mmseg_moe.datasets.mask_values import ValueNames
from mmseg_moe.utils.errors import InputError


def join_classes(class_map: ClassMap, index: DatasetIndex) -> ValueNames:
    """Return the ``mask_values`` of ``index``, and add its new classes to ``class_map``."""
    contents = index.scan.contents
    if not (contents.class_list or contents.shape_names):  # its masks are taken to be like DATA's
        return list(class_map.values)
    own = map_classes(index)
    present = dict(zip(own.classes, own.pixels(index.samples), strict=True))
    background = next(filter(is_background, class_map.classes), None)
    new_names: dict[str | None, str | None] = {None: None}
    for name in own.classes:
        if name in class_map.classes:
            new_names[name] = name
        elif is_background(name):
            new_names[name] = background
        elif present[name]:
            class_map.classes.append(name)
            new_names[name] = name
    new = [name for name in own.classes if present[name] and not is_background(name)]
    if new and all(name[0].isdigit() for name in class_map.classes if name not in new):
        raise InputError(
            f"{index.root} names its classes ({', '.join(new)}), and the first folder does not. "
            "Name those with --classes, so that the two can be joined."
        )
    return [(value, new_names[name]) for value, name in own.values if name in new_names]


def more_dataset(config: dict, index: DatasetIndex, values: ValueNames) -> dict:
    """The data set of one further folder, for a config from ``build_config``."""
    return {
        "type": "LabelledFolder",
        "data_root": index.root,
        "split": "more",
        "metainfo": config["data"]["metainfo"],
        "mask_values": values,
        **index.options.dataset_settings(),
        "pipeline": config["train_pipeline"],
    }
