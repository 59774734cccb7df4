"""Label Studio's JSON and JSON-MIN: polygons and ellipses in percent, and brush masks."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from urllib.parse import unquote

import numpy as np

from mmseg_moe.utils.errors import InputError

from ..io.file_listing import IMAGE_SUFFIXES
from ..problems import note_about
from ..samples import FoundSamples
from .class_lists import clean
from .export_folder import ExportFolder, base, boxes_alone, split_named, stem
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


def _brush(packed: bytes, size: Size) -> Patch:
    """The canvas's RGBA bytes, in the bit stream of thi.ng's rle-pack."""
    bits, at = f"{int.from_bytes(packed, 'big'):0{8 * len(packed)}b}", 0

    def take(count: int) -> int:
        nonlocal at
        at += count
        if at > len(bits):
            raise ValueError("a brush mask is cut short")
        return int(bits[at - count : at], 2)

    length, word = take(32), take(5) + 1
    widths = [take(4) + 1 for _ in range(4)]
    if length != 4 * size[0] * size[1]:
        raise ValueError("a brush mask is not of its image's size")
    canvas, done = np.zeros(length, np.uint8), 0
    while done < length:
        repeated = take(1)
        count = take(widths[take(2)]) + 1
        canvas[done : done + count] = take(word) if repeated else [take(word) for _ in range(count)]
        done += count
    alpha = canvas[3::4].reshape(size)
    return 0, 0, alpha > alpha.max() // 2  # strokes have soft edges


def _draw(region: dict) -> tuple[str, Callable | None]:
    if "imageDataURL" in region:
        raise ValueError("BitmaskLabels are not read; use BrushLabels")
    if "rle" in region:
        return "brush", partial(_brush, bytes(region["rle"]))
    if "points" in region and region.get("closed", True):
        return "polygon", polygon(vertices(region["points"]) / 100, relative=True)
    if "radiusX" not in region and "height" not in region:
        return "point or line", None
    scale = np.array([region["original_width"], region["original_height"]]) / 100
    origin = np.array([region["x"], region["y"]]) * scale  # an ellipse's centre, a box's corner
    if "radiusX" in region:
        kind, points = (
            "ellipse",
            ellipse_points(origin, [region["radiusX"], region["radiusY"]] * scale),
        )
    else:
        kind, points = (
            "box",
            box_corners(*origin, *(origin + [region["width"], region["height"]] * scale)),
        )
    return kind, polygon(turned(points, origin, region.get("rotation") or 0))


def _chosen(task: dict) -> dict | None:
    """The one marked as ground truth, or else the latest."""
    done = [
        a
        for a in task.get("annotations") or task.get("completions") or ()
        if not a.get("was_cancelled")
    ]
    return max(
        done[::-1],
        key=lambda a: (bool(a.get("ground_truth")), a.get("updated_at") or ""),
        default=None,
    )


def _regions(task: dict) -> Iterator[dict]:
    if "data" not in task:  # JSON-MIN
        lists = (value for value in task.values() if isinstance(value, list))
        yield from (
            r for regions in lists for r in regions if isinstance(r, dict) and "original_width" in r
        )
        return
    merged: dict[object, dict] = {}  # a shape and its label may be two results with one id
    for number, result in enumerate((_chosen(task) or {}).get("result", ())):
        if "original_width" in result:
            merged.setdefault(result.get("id", number), {}).update({**result, **result["value"]})
    yield from merged.values()


def _reference(task: object) -> str | None:
    fields = task.get("data", task) if isinstance(task, dict) else None
    for value in fields.values() if isinstance(fields, dict) else ():
        if isinstance(value, str):
            address = unquote(value.partition("?d=")[2] or value.partition("?")[0])
            if address.lower().endswith(IMAGE_SUFFIXES):
                return address
    return None


def read(folder: ExportFolder) -> FoundSamples | None:
    files = {
        name: tasks
        for name, tasks in folder.documents.items()
        if isinstance(tasks, list)
        and any(map(_reference, tasks))
        and "original_width" in str(tasks[:200])
    }
    if not files:
        if any(
            re.match(r"task-\d+-annotation-", base(name)) for name in folder.images + folder.others
        ):
            raise InputError(
                f"{folder.root} has Label Studio's brush files, which do not name their images. "
                "Export the project as JSON, and put that beside the images."
            )
        return None
    collector, kinds, several = ShapeCollector(folder, "Label Studio"), set(), []
    for source, tasks in files.items():
        split, seen = split_named(stem(base(source))), set()
        for number, task in reversed(list(enumerate(tasks))):  # JSON-MIN has a row an annotation
            with collector.entry(source, f"task {number + 1}"):
                reference, regions = _reference(task), list(_regions(task))
                if reference in seen or len(task.get("annotations") or ()) > 1:
                    several.append(base(str(reference)))
                submitted = (
                    _chosen(task) if "data" in task else regions or task.get("annotation_id")
                )
                if reference is None or reference in seen or not submitted:
                    continue
                seen.add(reference)
                shapes, size = [], None
                for region in regions:
                    kind, draw = _draw(region)
                    names = [n for k, v in region.items() if k.endswith("labels") for n in v]
                    if not draw or not names:
                        collector.skipped[kind if names else "with no label"] += 1
                        continue
                    if region.get("image_rotation"):
                        raise ValueError("it was labelled while turned in the editor")
                    shapes.append(Shape(clean(names[0]), draw))
                    size = int(region["original_height"]), int(region["original_width"])
                    kinds.add(kind)
                found = folder.find_image(reference, source)
                collector.add(source, reference, found, size, shapes, split)
    if kinds == {"box"}:
        raise boxes_alone(folder.path(next(iter(files))))
    collector.result.samples.sort(key=lambda sample: sample.name)
    collector.result.notes += note_about(
        several, "image(s) have several annotations; the latest is used"
    )
    return collector.finish(())
