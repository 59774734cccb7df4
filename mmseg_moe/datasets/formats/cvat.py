"""CVAT for images 1.1: one XML file. Shapes of a higher ``z_order`` lie on top."""

import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from mmseg_moe.utils.errors import InputError

from ..samples import FoundSamples
from .class_lists import clean
from .export_folder import ExportFolder, boxes_alone, split_named
from .shapes import (
    Patch,
    Shape,
    ShapeCollector,
    Size,
    box_corners,
    ellipse_points,
    polygon,
    turned,
    vertices,
)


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
    else:
        return None
    return polygon(turned(points, points.mean(0), float(element.get("rotation", 0))))


def _parse(folder: ExportFolder, name: str) -> ElementTree.Element | None:
    with open(path := folder.sized(name), "rb") as stream:
        if b"<annotations" not in stream.read(4096).replace(b"\0", b""):
            return None
    content = Path(path).read_bytes()
    if b"<!ENTITY" in content.replace(b"\0", b""):
        raise InputError(f"{path} defines XML entities, which CVAT never writes")
    try:
        return ElementTree.fromstring(content)
    except ElementTree.ParseError as error:
        raise InputError(f"{path} is not valid XML ({error}). Export it again.") from error


def read(folder: ExportFolder) -> FoundSamples | None:
    files = {n: root for n in folder.ending(".xml") if (root := _parse(folder, n)) is not None}
    if not files:
        return None
    collector, declared, kinds = ShapeCollector(folder, "CVAT XML"), [], Counter[str]()
    for source, root in files.items():
        if root.find("track") is not None:
            raise InputError(
                f"{folder.path(source)} is 'CVAT for video'. Export 'CVAT for images'."
            )
        for label in root.iterfind("meta//labels/label"):
            if label.findtext("type", "any") in ("any", "polygon", "mask", "ellipse", "rectangle"):
                declared.append(clean(label.findtext("name")))
        subsets = [(e, split_named(e.get("subset", ""))) for e in root.iterfind("image")]
        labelled = {split for entry, split in subsets if len(entry)}
        for entry, split in (pair for pair in subsets if pair[1] in labelled):
            with collector.entry(source, f"image {entry.get('name')!r}"):
                shapes = []
                for element in entry:
                    if draw := _draw(element):
                        name, layer = clean(element.attrib["label"]), int(element.get("z_order", 0))
                        shapes.append(Shape(name, draw, layer))
                        kinds[element.tag] += 1
                    elif element.tag != "tag":
                        collector.skipped[element.tag] += 1
                name, size = (
                    entry.attrib["name"],
                    (int(entry.attrib["height"]), int(entry.attrib["width"])),
                )
                where = f"{entry.get('subset', '')}/{name}".lstrip("/")
                found = (
                    folder.find_image(where + end, source, split) for end in ("", ".png", ".jpg")
                )
                collector.add(source, name, next(filter(None, found), None), size, shapes, split)
    if set(kinds) == {"box"}:
        raise boxes_alone(folder.path(next(iter(files))))
    if kinds["box"]:
        collector.result.notes.append(
            f"{kinds['box']} of {kinds.total()} shapes are boxes, and are filled as CVAT fills them"
        )
    return collector.finish(declared)
