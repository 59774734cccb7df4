"""CVAT for images 1.1: one XML file. Shapes of a higher ``z_order`` lie on top."""

import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from mmseg_moe.utils import InputError

from ..samples import FoundSamples
from .class_lists import clean_name
from .export_folder import ExportFolder, only_boxes_error
from .shapes import (
    Patch,
    Shape,
    ShapeCollector,
    Size,
    box_corners,
    ellipse_points,
    polygon,
    rotated,
    vertices,
)
from .split_names import SplitNames

TAGS_WITHOUT_AREA = ("polyline", "points", "skeleton")
TYPES_WITH_AREA = ("any", "polygon", "mask", "ellipse", "rectangle")


def _decode(rle: str, top: int, left: int, height: int, width: int, size: Size) -> Patch:
    """Runs go along the rows of the shape's own box, and start with its empty pixels."""
    runs = np.array(rle.split(","), np.int64)
    # Some releases wrote the box one short, as right minus left.
    height, width = (height, width) if runs.sum() == height * width else (height + 1, width + 1)
    if (
        runs.min() < 0
        or runs.sum() != height * width
        or height > size[0] + 1
        or width > size[1] + 1
    ):
        raise ValueError("its run lengths do not fill its box")
    return top, left, np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width)


def _draw(element: ElementTree.Element) -> Callable | None:
    def numbers(*keys: str) -> list[float]:
        return [float(element.attrib[key]) for key in keys]

    if element.tag == "mask":
        top, left, height, width = map(int, numbers("top", "left", "height", "width"))
        return partial(_decode, element.attrib["rle"], top, left, height, width)
    if element.tag == "polygon":
        return polygon(vertices(re.split("[,;]", element.attrib["points"].strip("; "))))
    if element.tag == "box":
        points = box_corners(*numbers("xtl", "ytl", "xbr", "ybr"))
    elif element.tag == "ellipse":
        points = ellipse_points(np.array(numbers("cx", "cy")), numbers("rx", "ry"))
    elif element.tag in TAGS_WITHOUT_AREA:
        return None
    else:
        raise ValueError(f"shapes of the type {element.tag!r} are not read")
    return polygon(rotated(points, points.mean(0), float(element.get("rotation", 0))))


def _parse(folder: ExportFolder, name: str) -> ElementTree.Element | None:
    path = folder.path_within_limit(name)
    with open(path, "rb") as stream:
        if b"<annotations" not in stream.read(4096).replace(b"\0", b""):
            return None
    content = Path(path).read_bytes()
    if b"<!ENTITY" in content.replace(b"\0", b""):
        raise InputError(f"{path} defines XML entities, which CVAT never writes")
    try:
        return ElementTree.fromstring(content)
    except ElementTree.ParseError as error:
        raise InputError(f"{path} is not valid XML ({error}). Export it again.") from error


def _add_image(
    source: str, entry: ElementTree.Element, split: str | None, collector: ShapeCollector
) -> list[str]:
    """Return the tags of its shapes."""
    shapes = []
    tags = []
    for element in entry:
        if element.tag == "tag":  # a class for the whole image
            continue
        draw = _draw(element)
        if draw is None:
            collector.without_area[element.tag] += 1
            continue
        name = clean_name(element.attrib["label"])
        shapes.append(Shape(name, draw, layer=int(element.get("z_order", 0))))
        tags.append(element.tag)
    reference = entry.attrib["name"]
    size = int(entry.attrib["height"]), int(entry.attrib["width"])
    in_subset = f"{entry.get('subset', '')}/{reference}".lstrip("/")
    # A video's frames are named without an extension.
    endings = ("", ".png", ".jpg")
    images = (collector.folder.find_image(in_subset + end, source, split) for end in endings)
    image = next(filter(None, images), None)
    collector.add(source, reference, image, shapes, size=size, split=split)
    return tags


def read(folder: ExportFolder) -> FoundSamples | None:
    parsed = ((name, _parse(folder, name)) for name in folder.ending(".xml"))
    files = {name: root for name, root in parsed if root is not None}
    if not files:
        return None
    collector = ShapeCollector(folder, "CVAT XML")
    declared_names = []
    kinds: Counter[str] = Counter()
    for source, root in files.items():
        if root.find("track") is not None:
            raise InputError(
                f"{folder.path(source)} is 'CVAT for video'. Export 'CVAT for images'."
            )
        for label in root.iterfind("meta//labels/label"):
            if label.findtext("type", "any") in TYPES_WITH_AREA and label.findtext("name"):
                declared_names.append(clean_name(label.findtext("name")))
        entries = root.findall("image")
        split_names = SplitNames(entry.get("subset", "") for entry in entries)
        splits = [split_names.find(entry.get("subset", "")) for entry in entries]
        pairs = zip(entries, splits, strict=True)
        labelled_splits = {split for entry, split in pairs if len(entry)}
        for entry, split in zip(entries, splits, strict=True):
            if split in labelled_splits:
                with collector.parsing(source, f"image {entry.get('name')!r}"):
                    kinds.update(_add_image(source, entry, split, collector))
    if set(kinds) == {"box"}:
        raise only_boxes_error(folder.path(next(iter(files))))
    found = collector.finish(declared_names)
    if kinds["box"]:
        boxes = f"{kinds['box']} of {kinds.total()} shapes are boxes"
        found.notes.append(f"{boxes}, and are filled as CVAT fills them")
    return found
