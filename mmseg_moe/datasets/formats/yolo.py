"""YOLO's data.yaml, and its text files of polygons."""

import posixpath
import re
from itertools import accumulate

import yaml

from mmseg_moe.utils import InputError, first_line

from ..io.file_listing import normalize_path
from ..samples import FoundSamples
from .class_lists import FILE_NAMES, clean_name, read_class_list
from .export_folder import ExportFolder, basename, only_boxes_error, parents, path_endings, stem
from .shapes import Shape, ShapeCollector, box_corners, polygon, vertices
from .split_names import SPLITS


def read_settings(folder: ExportFolder) -> tuple[str, dict]:
    """``data.yaml``, with every value as text: to YAML, a class named ``no`` is false."""
    files = folder.ending(".yaml", ".yml")
    files.sort(key=lambda name: (basename(name) != "data.yaml", name.count("/")))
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
            folder.used.add(folder.path(name))
            return name, content
    return "", {}


def class_names(folder: ExportFolder, source: str, settings: dict) -> dict[int, str] | None:
    """By their numbers: from ``data.yaml``, or else from a class list."""
    names = settings.get("names")
    if not names:
        class_list = read_class_list(folder)
        if class_list is None:
            return None
        numbered = [entry for entry in class_list.entries() if isinstance(entry[0], int)]
        names = dict(numbered) or class_list.names
    pairs = list(names.items() if isinstance(names, dict) else enumerate(names))
    is_valid = all(str(key).isdecimal() and isinstance(name, str) and name for key, name in pairs)
    if isinstance(names, str) or not is_valid:
        raise InputError(f"{folder.path(source)}: names should be a list, or numbers with names")
    return dict(sorted((int(key), clean_name(name)) for key, name in pairs))


def _members(folder: ExportFolder, place: str, split: str) -> list[str]:
    """The images in a folder, or on a list."""
    if not place.endswith(".txt"):
        return [name for name in folder.images if name.startswith(f"{place}/")]
    folder.used.add(folder.path(place))
    lines = filter(None, map(str.strip, folder.text(place).splitlines()))
    return list(filter(None, (folder.find_image(line, place, split) for line in lines)))


def stated_splits(folder: ExportFolder, source: str, settings: dict) -> dict[str, str]:
    """Each image's split. Paths are often from another machine, so only their ends are matched."""
    places = set(folder.ending(".txt"))
    for name in folder.images:
        places.update(accumulate(parents(name), posixpath.join))
    splits: dict[str, str] = {}
    for key in sorted(SPLITS.keys() & settings.keys(), key=lambda key: SPLITS[key] != "train"):
        entries = settings[key] if isinstance(settings[key], list) else [settings[key]]
        for entry in entries:
            endings = path_endings(normalize_path(str(entry)).strip("/ "))
            candidates = (posixpath.join(*parents(source), ending) for ending in endings)
            place = next(filter(places.__contains__, candidates), None)
            if place is not None:
                for name in _members(folder, place, SPLITS[key]):
                    splits.setdefault(name, SPLITS[key])
    return splits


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
    texts = [n for n in texts if _key(n) in images or "labels" in map(str.lower, parents(n))]
    labels = {_key(name): name for name in texts}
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
