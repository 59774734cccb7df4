"""YOLO segmentation: a text file for each image, with a class and a polygon on each line."""

import posixpath
import re

import yaml

from ...errors import InputError, first_line
from ..pairs import normal
from ..problems import counted
from ..samples import Samples
from .class_lists import NAMES, clean, read_class_list
from .folder import SPLITS, Folder, base, boxes_alone, parents, stem
from .shapes import Collector, Shape, box_corners, polygon, vertices


def _settings(folder: Folder) -> tuple[str, dict]:
    """``data.yaml``, with every value as text: to YAML, a class named ``no`` is false."""
    files = sorted(
        folder.ending(".yaml", ".yml"), key=lambda n: (base(n) != "data.yaml", n.count("/"))
    )
    for name in files:
        try:
            content = yaml.load(folder.text(name), yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            where = getattr(error, "problem_mark", None)
            cause = f"{getattr(error, 'problem', None) or first_line(error)}"
            raise InputError(
                f"{folder.path(name)} is not valid YAML: {cause}"
                + (f", on line {where.line + 1}" if where else "")
            ) from error
        if isinstance(content, dict) and "names" in content:
            return name, content
    return "", {}


def _class_names(folder: Folder, source: str, settings: dict) -> dict[int, str] | None:
    if not (names := settings.get("names")):
        names, values = read_class_list(folder)
        if names is None:
            return None
        if values and isinstance(values[0], int):
            names = dict(zip(values, names, strict=True))
    pairs = names.items() if isinstance(names, dict) else enumerate(names)
    if isinstance(names, str) or not all(
        str(k).isdecimal() and isinstance(n, str) and n for k, n in pairs
    ):
        raise InputError(f"{folder.path(source)}: names should be a list, or numbers with names")
    pairs = names.items() if isinstance(names, dict) else enumerate(names)
    return dict(sorted((int(key), clean(name)) for key, name in pairs))


def _stated_splits(folder: Folder, source: str, settings: dict) -> dict[str, str]:
    """Paths in the file are often from another machine, so only their ends are matched."""
    places = {
        "/".join(parents(name)[:n]) for name in folder.images for n in range(1, name.count("/") + 1)
    }
    places.update(folder.ending(".txt"))
    splits: dict[str, str] = {}
    for key in sorted(SPLITS.keys() & settings.keys(), key=lambda key: SPLITS[key] != "train"):
        for entry in settings[key] if isinstance(settings[key], list) else [settings[key]]:
            parts = normal(entry).strip("/ ").split("/") if isinstance(entry, str) else []
            ends = (posixpath.join(*parents(source), *parts[n:]) for n in range(len(parts)))
            place = next((end for end in ends if end in places), None)
            if place and place.endswith(".txt"):
                lines = filter(None, map(str.strip, folder.text(place).splitlines()))
                members = [folder.find_image(line, place, SPLITS[key]) for line in lines]
            else:
                members = [name for name in folder.images if place and name.startswith(f"{place}/")]
            for name in filter(None, members):
                splits.setdefault(name, SPLITS[key])
    return splits


def _key(name: str) -> tuple:
    """As Ultralytics has it, ``images`` in a path becomes ``labels``."""
    return tuple(part for part in stem(name).split("/") if part.lower() not in ("images", "labels"))


def _shape(line: str, names: dict[int, str] | None, collector: Collector) -> Shape | None:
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


def read(folder: Folder) -> Samples | None:
    images = {_key(name): name for name in folder.images}
    texts = [name for name in folder.ending(".txt") if base(name).lower() not in NAMES]
    labels = {
        _key(n): n for n in texts if _key(n) in images or "labels" in map(str.lower, parents(n))
    }
    if not any(re.match(r"\s*\d+(\.0*)?\s+-?[\d.]", folder.text(name)) for name in labels.values()):
        return None
    source, settings = _settings(folder)
    if "kpt_shape" in settings:
        raise InputError(f"{folder.path(source)} is for poses: boxes and keypoints are not masks")
    names, splits = _class_names(folder, source, settings), _stated_splits(folder, source, settings)
    collector = Collector(folder, "YOLO")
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
        collector.result.notes += counted(
            empty, "image(s) have no label file, which YOLO takes as empty"
        )
    return collector.finish(names.values() if names else ())
