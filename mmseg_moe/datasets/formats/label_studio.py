"""Label Studio's JSON and JSON-MIN: polygons and ellipses in percent, brushes and bitmasks."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from urllib.parse import unquote

import numpy as np

from mmseg_moe.utils import InputError

from ..io.file_listing import IMAGE_SUFFIXES
from ..problems import note_about
from ..samples import FoundSamples
from .class_lists import clean_name
from .export_folder import ExportFolder, basename, only_boxes_error, stem
from .shapes import (
    Patch,
    Shape,
    ShapeCollector,
    Size,
    box_corners,
    ellipse_points,
    paste_png,
    polygon,
    rotated,
    vertices,
)


def _brush(packed: bytes, size: Size) -> Patch:
    """The canvas's RGBA bytes, in the bit stream of thi.ng's rle-pack."""
    bits = f"{int.from_bytes(packed, 'big'):0{8 * len(packed)}b}"
    at = 0

    def take(count: int) -> int:
        nonlocal at
        at += count
        if at > len(bits):
            raise ValueError("a brush mask is cut short")
        return int(bits[at - count : at], 2)

    length = take(32)
    word = take(5) + 1
    widths = [take(4) + 1 for _ in range(4)]
    if length != 4 * size[0] * size[1]:
        raise ValueError("a brush mask is not of its image's size")
    canvas = np.zeros(length, np.uint8)
    done = 0
    while done < length:
        repeated = take(1)
        count = take(widths[take(2)]) + 1
        canvas[done : done + count] = take(word) if repeated else [take(word) for _ in range(count)]
        done += count
    alpha = canvas[3::4].reshape(size)
    return 0, 0, alpha > alpha.max() // 2  # strokes have soft edges


def _draw(region: dict) -> tuple[str, Callable[[Size], Patch] | None]:
    """The region's kind, and what draws it if it has an area.

    ``image_rotation`` is not applied: it rotates the editor's view, and no coordinate.
    """
    if "imageDataURL" in region:
        return "bitmask", partial(paste_png, region["imageDataURL"].rpartition(",")[2], 0, 0)
    if "rle" in region:
        return "brush", partial(_brush, bytes(region["rle"]))
    if "points" in region or "vertices" in region:
        if not region.get("closed", "points" in region):
            return "line", None
        if "vertices" in region:
            raise ValueError("vector shapes are not read; use polygons")
        return "polygon", polygon(vertices(region["points"]) / 100, relative=True)
    if "radiusX" not in region and "height" not in region:
        return "point", None
    scale = np.array([region["original_width"], region["original_height"]]) / 100
    origin = np.array([region["x"], region["y"]]) * scale  # an ellipse's centre, a box's corner
    if "radiusX" in region:
        kind = "ellipse"
        points = ellipse_points(origin, [region["radiusX"], region["radiusY"]] * scale)
    else:
        kind = "box"
        points = box_corners(*origin, *(origin + [region["width"], region["height"]] * scale))
    return kind, polygon(rotated(points, origin, region.get("rotation") or 0))


def _chosen(task: dict) -> dict | None:
    """The one marked as ground truth, or else the latest."""
    annotations = task.get("annotations") or task.get("completions") or ()
    done = [annotation for annotation in annotations if not annotation.get("was_cancelled")]
    done.sort(key=lambda a: (bool(a.get("ground_truth")), a.get("updated_at") or ""))
    return done[-1] if done else None


def _regions(task: dict) -> Iterator[dict]:
    if "data" not in task:  # JSON-MIN
        lists = (value for value in task.values() if isinstance(value, list))
        for regions in lists:
            yield from (r for r in regions if isinstance(r, dict) and "original_width" in r)
        return
    merged: dict[object, dict] = {}  # a shape and its label may be two results with one id
    for number, result in enumerate((_chosen(task) or {}).get("result", ())):
        if "original_width" in result:
            merged.setdefault(result.get("id", number), {}).update({**result, **result["value"]})
    yield from merged.values()


def _reference(task: object) -> str | None:
    fields = task.get("data", task) if isinstance(task, dict) else None
    if isinstance(fields, dict):
        for value in fields.values():
            if isinstance(value, str):
                address = unquote(value.partition("?d=")[2] or value.partition("?")[0])
                if address.lower().endswith(IMAGE_SUFFIXES):
                    return address
    return None


def _add_task(
    source: str, reference: str, regions: list[dict], kinds: set[str], collector: ShapeCollector
) -> None:
    shapes = []
    size = None
    for region in regions:
        kind, draw = _draw(region)
        if draw is None:
            collector.without_area[kind] += 1
            continue
        names = [name for key in region if key.endswith("labels") for name in region[key]]
        if names:
            shapes.append(Shape(clean_name(names[0]), draw))
            kinds.add(kind)
        else:
            shapes.append(Shape(None, draw, layer=-1))
            collector.unknown_areas += 1
        size = int(region["original_height"]), int(region["original_width"])
    folder = collector.folder
    split = folder.split_names.find(stem(basename(source)))
    image = folder.find_image(reference, source)
    collector.add(source, reference, image, shapes, size=size, split=split)


def _is_export(content: object) -> bool:
    if not isinstance(content, list) or not any(map(_reference, content)):
        return False
    return any("original_width" in str(task) for task in content)


def read(folder: ExportFolder) -> FoundSamples | None:
    files = {name: tasks for name, tasks in folder.documents.items() if _is_export(tasks)}
    if not files:
        names = map(basename, folder.images + folder.others)
        if any(re.match(r"task-\d+-annotation-", name) for name in names):
            raise InputError(
                f"{folder.root} has Label Studio's brush files, which do not name their images. "
                "Export the project as JSON, and put that beside the images."
            )
        return None
    collector = ShapeCollector(folder, "Label Studio")
    kinds: set[str] = set()
    annotated_twice = []
    for source, tasks in files.items():
        seen = set()
        # JSON-MIN has a row for each annotation, and the latest comes last.
        for number, task in reversed(list(enumerate(tasks, 1))):
            with collector.parsing(source, f"task {number}"):
                reference = _reference(task)
                regions = list(_regions(task))
                if reference in seen or len(task.get("annotations") or ()) > 1:
                    annotated_twice.append(basename(str(reference)))
                submitted = (
                    _chosen(task) if "data" in task else regions or task.get("annotation_id")
                )
                if reference is not None and reference not in seen and submitted:
                    seen.add(reference)
                    _add_task(source, reference, regions, kinds, collector)
    if kinds == {"box"}:
        raise only_boxes_error(folder.path(next(iter(files))))
    found = collector.finish(())
    found.samples.sort(key=lambda sample: sample.name)
    found.notes += note_about(
        annotated_twice, "image(s) have several annotations; the latest is used"
    )
    return found
