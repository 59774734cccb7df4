"""LabelMe: a JSON file for each image. Later shapes lie on top, and Pillow draws them."""

import base64
import io
import json
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from mmseg_moe.utils.files import atomic_write, cache_folder, text_digest

from ..analysis.sample_stats import file_stamp
from ..samples import FoundSamples
from .class_lists import IGNORED, clean, read_class_list
from .coco import MODEL_LABELLED
from .export_folder import ExportFolder, base, stem
from .shapes import Patch, Shape, ShapeCollector, Size, require_near, vertices

POINTS = {"rectangle": 2, "circle": 2, "polygon": 3, "oriented_rectangle": 4, "mask": 2}


def _draw(kind: str, points: np.ndarray, size: Size) -> Patch:
    require_near(points, size)
    if kind == "circle":
        radius = np.linalg.norm(points[1] - points[0])
        points = np.array([points[0] - radius, points[0] + radius])
    elif kind == "rectangle":
        points = np.array([points.min(0), points.max(0)])
    # From column 0, because how Pillow rounds an edge depends on its x.
    left, top = 0, int(np.clip(np.floor(points[:, 1].min()), 0, size[0] - 1))
    right, bottom = np.clip(np.ceil(points.max(0)) + 1, (left + 1, top + 1), size[::-1]).astype(int)
    canvas = Image.new("1", (right - left, bottom - top))
    method = {"circle": "ellipse", "oriented_rectangle": "polygon"}.get(kind, kind)
    moved = (points - (left, top)).ravel().tolist()
    getattr(ImageDraw.Draw(canvas), method)(moved, outline=1, fill=1)
    return top, left, np.asarray(canvas) != 0


def _paste(encoded: str, corner: np.ndarray, size: Size) -> Patch:
    try:
        with Image.open(io.BytesIO(base64.b64decode(encoded)), formats=["PNG"]) as image:
            if image.width > size[1] + 2 or image.height > size[0] + 2:
                raise ValueError("a mask is larger than its image")
            return int(corner[1]), int(corner[0]), np.atleast_3d(np.asarray(image))[..., 0] != 0
    except (OSError, Image.DecompressionBombError) as error:
        raise ValueError("a mask is not a PNG") from error


def _shape(entry: dict, layer: int, collector: ShapeCollector) -> Shape | None:
    kind, points = entry.get("shape_type") or "polygon", vertices(entry["points"])
    if len(points) < POINTS.get(kind, np.inf):
        collector.skipped[kind] += 1
        return None
    name = clean(entry["label"])
    draw = (
        partial(_paste, entry["mask"], points[0])
        if kind == "mask"
        else partial(_draw, kind, points)
    )
    return Shape(None if name == IGNORED else name, draw, layer)


def _embedded_image(path: str) -> str:
    image = cache_folder("labelme") / text_digest(file_stamp(path))[:16] / f"{Path(path).stem}.png"
    if not image.exists():
        with atomic_write(image) as stream:  # read by its content, whatever its suffix
            stream.write(base64.b64decode(json.loads(Path(path).read_bytes())["imageData"]))
    return str(image)


def read(folder: ExportFolder) -> FoundSamples | None:
    files = {n: c for n, c in folder.documents.items() if isinstance(c, dict) and "shapes" in c}
    if not files:
        return None
    collector, namesakes = (
        ShapeCollector(folder, "LabelMe"),
        {stem(name): name for name in folder.images},
    )
    for source, content in files.items():
        with collector.entry(source, "the file"):
            reference = content.get("imagePath") or base(source)
            image = namesakes.get(stem(source)) or folder.find_image(reference, source)
            shapes = [_shape(entry, at, collector) for at, entry in enumerate(content["shapes"])]
            size = int(content.get("imageHeight") or 0), int(content.get("imageWidth") or 0)
            predicted = bool((content.get("flags") or {}).get(MODEL_LABELLED))
            embedded = image is None and content.get("imageData")
            name = source if embedded else image
            collector.add(source, reference, name, size, filter(None, shapes), predicted=predicted)
            if embedded:
                samples = collector.result.samples
                samples[-1] = samples[-1]._replace(image=_embedded_image(folder.path(source)))
    entries = (
        e for content in files.values() for e in content["shapes"] or () if isinstance(e, dict)
    )
    if {entry.get("shape_type") for entry in entries} == {"rectangle"}:
        collector.result.notes.append(
            "Every shape is a box, and boxes alone are not masks: the model will learn "
            "to draw boxes"
        )
    return collector.finish(read_class_list(folder)[0] or ())
