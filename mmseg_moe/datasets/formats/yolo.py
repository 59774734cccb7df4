"""YOLO segmentation: a text file for each image, with a class and a polygon on each line."""

import posixpath
import re

from mmseg_moe.utils.errors import InputError

from ..samples import FoundSamples
from .class_lists import FILE_NAMES
from .data_yaml import class_names, read_settings, stated_splits
from .export_folder import ExportFolder, basename, only_boxes_error, parents, stem
from .shapes import Shape, ShapeCollector, box_corners, polygon, vertices


def _key(name: str) -> tuple:
    """As Ultralytics has it, ``images`` in a path becomes ``labels``."""
    return tuple(part for part in stem(name).split("/") if part.lower() not in ("images", "labels"))


def _shape(line: str, names: dict[int, str] | None, collector: ShapeCollector) -> Shape:
    index, *numbers = map(float, line.split())
    if index != int(index) or index < 0 or (names is not None and index not in names):
        raise ValueError(f"there is no class {index:g}")
    points = vertices(numbers)
    if len(points) < 2 or points.max() > 1.5 or points.min() < -0.5:
        raise ValueError("it needs three or more points, each from 0 to 1")
    is_box = len(points) == 2
    if is_box:
        centre, sides = points
        points = box_corners(*(centre - sides / 2), *(centre + sides / 2))
    draw = polygon(points, relative=True)
    assert draw is not None
    if is_box:
        collector.unknown_areas += 1
        return Shape(None, draw, layer=-1)
    return Shape(names[int(index)] if names else str(int(index)), draw)


def _read_shapes(
    source: str, names: dict[int, str] | None, collector: ShapeCollector
) -> list[Shape]:
    shapes = []
    for number, line in enumerate(collector.folder.text(source).splitlines(), 1):
        if line.strip():
            with collector.parsing(source, f"line {number}"):
                shapes.append(_shape(line, names, collector))
    return shapes


def read(folder: ExportFolder) -> FoundSamples | None:
    texts = [name for name in folder.ending(".txt") if basename(name).lower() not in FILE_NAMES]
    images = {_key(name): name for name in folder.images} if texts else {}
    labels = {
        _key(name): name
        for name in texts
        if _key(name) in images or "labels" in map(str.lower, parents(name))
    }
    if not any(re.match(r"\s*\d+(\.0*)?\s+-?[\d.]", folder.text(name)) for name in labels.values()):
        return None
    source, settings = read_settings(folder)
    if "kpt_shape" in settings:
        raise InputError(f"{folder.path(source)} is for poses: boxes and keypoints are not masks")
    names = class_names(folder, source, settings)
    splits = stated_splits(folder, source, settings)
    collector = ShapeCollector(folder, "YOLO")
    if names is None:
        collector.found.notes.append("No data.yaml names the classes, so their numbers name them")

    orphans = [name for key, name in labels.items() if key not in images]
    for name in orphans:
        collector.add_orphan(name, stem(basename(name)))
    labelled_folders = {tuple(parents(images[key])) for key in labels if key in images}
    has_outlines = False
    for image in folder.images:
        label = labels.get(_key(image))
        if label is not None:
            shapes = _read_shapes(label, names, collector)
            has_outlines = has_outlines or any(shape.name is not None for shape in shapes)
            with collector.parsing(label, "the file"):
                if images[_key(image)] != image:
                    raise ValueError(f"it may label {image} or {images[_key(image)]}")
                collector.add(label, image, image, shapes, split=splits.get(image))
        elif tuple(parents(image)) in labelled_folders and not orphans:
            # To YOLO it is empty. But beside a label without an image, it may be that one's.
            collector.add("", image, image, (), split=splits.get(image))
    if collector.unknown_areas and not has_outlines:
        raise only_boxes_error(folder.path(posixpath.dirname(next(iter(labels.values())))))
    return collector.finish(names.values() if names else ())
