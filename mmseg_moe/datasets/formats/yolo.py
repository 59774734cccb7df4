"""YOLO segmentation: a text file for each image, with a class and a polygon on each line."""

import posixpath
import re

from mmseg_moe.utils.errors import InputError

from ..problems import note_about
from ..samples import FoundSamples
from .class_lists import NAMES
from .data_yaml import class_names, read_settings, stated_splits
from .export_folder import ExportFolder, base, boxes_alone, parents, stem
from .shapes import Shape, ShapeCollector, box_corners, polygon, vertices


def _key(name: str) -> tuple:
    """As Ultralytics has it, ``images`` in a path becomes ``labels``."""
    return tuple(part for part in stem(name).split("/") if part.lower() not in ("images", "labels"))


def _shape(line: str, names: dict[int, str] | None, collector: ShapeCollector) -> Shape | None:
    index, *numbers = map(float, line.split())
    if index != int(index) or index < 0 or (names is not None and index not in names):
        raise ValueError(f"there is no class {index:g}")
    points = vertices(numbers)
    if len(points) < 2 or points.max() > 1.5 or points.min() < -0.5:
        raise ValueError("it needs three or more points, each from 0 to 1")
    if len(points) == 2:
        collector.skipped["with only a box (void)"] += 1
        corners = box_corners(*(points[0] - points[1] / 2), *(points[0] + points[1] / 2))
        return Shape(None, polygon(corners, relative=True), -1)  # type: ignore[arg-type]
    name = names[int(index)] if names else str(int(index))
    return Shape(name, polygon(points, relative=True))  # type: ignore[arg-type]


def read(folder: ExportFolder) -> FoundSamples | None:
    images = {_key(name): name for name in folder.images}
    texts = [name for name in folder.ending(".txt") if base(name).lower() not in NAMES]
    labels = {
        _key(n): n for n in texts if _key(n) in images or "labels" in map(str.lower, parents(n))
    }
    if not any(re.match(r"\s*\d+(\.0*)?\s+-?[\d.]", folder.text(name)) for name in labels.values()):
        return None
    source, settings = read_settings(folder)
    if "kpt_shape" in settings:
        raise InputError(f"{folder.path(source)} is for poses: boxes and keypoints are not masks")
    names, splits = class_names(folder, source, settings), stated_splits(folder, source, settings)
    collector = ShapeCollector(folder, "YOLO")
    if names is None:
        collector.result.notes.append("No data.yaml names the classes, so their numbers name them")

    # An image without a file is empty, unless nothing in its folder has labels.
    labelled = {tuple(parents(images[key])) for key in labels if key in images}
    absent = [name for key, name in labels.items() if key not in images]
    empty = [n for n in folder.images if _key(n) not in labels and tuple(parents(n)) in labelled]
    outlines = 0
    for image in folder.images:
        label = labels.get(_key(image))
        if label is None and (tuple(parents(image)) not in labelled or len(absent) > 1):
            continue
        shapes = []
        for number, line in enumerate(folder.text(label).splitlines() if label else (), 1):
            with collector.entry(label or image, f"line {number}"):
                if line.strip() and (shape := _shape(line, names, collector)):
                    shapes.append(shape)
        outlines += any(shape.name is not None for shape in shapes)
        with collector.entry(label or image, "the file"):
            if images[_key(image)] != image:
                raise ValueError(f"it may label {image} or {images[_key(image)]}")
            collector.add(label or image, image, image, None, shapes, splits.get(image))
    for name in absent:
        collector.add(name, stem(base(name)), None, None, ())
    if not outlines and collector.skipped:
        raise boxes_alone(folder.path(posixpath.dirname(next(iter(labels.values())))))
    if len(absent) <= 1:
        collector.result.notes += note_about(
            empty, "image(s) have no label file, which YOLO takes as empty"
        )
    return collector.finish(names.values() if names else ())
