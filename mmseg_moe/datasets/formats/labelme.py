"""LabelMe: a JSON file for each image. Later shapes lie on top, and Pillow draws them."""

import base64
import json
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from mmseg_moe.utils import atomic_write, is_edited
from mmseg_moe.utils.cache import cache_folder, file_stamp, keep_in_cache, text_digest

from ..io.masks import Author
from ..samples import FoundSamples
from .class_lists import IGNORED, clean_name, read_class_list
from .coco import MODEL_LABELLED
from .export_folder import ExportFolder, basename
from .shapes import Patch, Shape, ShapeCollector, Size, paste_png, require_near, vertices

# The last two are X-AnyLabeling's.
POLYGON_TYPES = ("polygon", "oriented_rectangle", "rotation", "quadrilateral")
TYPES_WITHOUT_AREA = ("point", "points", "line", "linestrip")


def _draw(method: str, points: np.ndarray, size: Size) -> Patch:
    """``method`` is one of ``ImageDraw``'s."""
    require_near(points, size)
    # The window starts at column 0, because how Pillow rounds an edge depends on its x.
    top = int(np.clip(np.floor(points[:, 1].min()), 0, size[0] - 1))
    right, bottom = np.clip(np.ceil(points.max(0)) + 1, (1, top + 1), size[::-1]).astype(int)
    canvas = Image.new("1", (right, bottom - top))
    coordinates = (points - (0, top)).ravel().tolist()
    getattr(ImageDraw.Draw(canvas), method)(coordinates, outline=1, fill=1)
    return top, 0, np.asarray(canvas) != 0


def _shape(entry: dict, layer: int, collector: ShapeCollector) -> Shape | None:
    kind = entry.get("shape_type") or "polygon"
    points = vertices(entry["points"])
    if kind in TYPES_WITHOUT_AREA or len(points) < (3 if kind in POLYGON_TYPES else 2):
        collector.without_area[kind] += 1
        return None
    if kind in POLYGON_TYPES:
        draw = partial(_draw, "polygon", points)
    elif kind == "rectangle":
        draw = partial(_draw, "rectangle", np.array([points.min(0), points.max(0)]))
    elif kind == "circle":
        radius = np.linalg.norm(points[1] - points[0])
        draw = partial(_draw, "ellipse", np.array([points[0] - radius, points[0] + radius]))
    elif kind == "mask":
        left, top = points[0].round().astype(int).tolist()
        draw = partial(paste_png, entry["mask"], top, left)
    else:
        raise ValueError(f"shapes of the type {kind!r} are not read")
    name = clean_name(entry["label"])
    return Shape(None if name == IGNORED else name, draw, layer)


def _embedded_image(path: str) -> str:
    """Write it into the cache. It is read by its content, whatever its suffix."""
    image = cache_folder("labelme") / text_digest(file_stamp(path))[:16] / f"{Path(path).stem}.png"

    def write() -> None:
        if not image.exists():
            with atomic_write(image) as stream:
                stream.write(base64.b64decode(json.loads(Path(path).read_bytes())["imageData"]))

    keep_in_cache(image.parent, write)
    return str(image)


def _author(content: dict, path: str) -> Author:
    """LabelMe keeps our flag and our stamp when a person saves the file again."""
    if "written_by" in content and is_edited(Path(path)):
        return Author.CORRECTED
    if content.get("suggested") and "written_by" in content:
        return Author.SUGGESTED
    return Author.MODEL if (content.get("flags") or {}).get(MODEL_LABELLED) else Author.PERSON


def read(folder: ExportFolder) -> FoundSamples | None:
    files = folder.documents_with("shapes")
    if not files:
        return None
    collector = ShapeCollector(folder, "LabelMe")
    embedded_images = {}
    kinds: set[str] = set()
    for source, content in files.items():
        with collector.parsing(source, "the file"):
            reference = content.get("imagePath") or basename(source)
            image = folder.namesake(source, reference) or folder.find_image(reference, source)
            if image is None and content.get("imageData"):
                image = source
                embedded_images[folder.path(source)] = _embedded_image(folder.path(source))
            entries = content["shapes"]
            shapes = [_shape(entry, layer, collector) for layer, entry in enumerate(entries)]
            kinds.update(entry.get("shape_type") for entry in entries)
            size = int(content.get("imageHeight") or 0), int(content.get("imageWidth") or 0)
            author = _author(content, folder.path(source))
            collector.add(source, reference, image, filter(None, shapes), size=size, author=author)
    class_list = read_class_list(folder)
    found = collector.finish(class_list.names if class_list else ())
    found.samples = [s._replace(image=embedded_images.get(s.image, s.image)) for s in found.samples]
    if kinds == {"rectangle"}:
        found.notes.append("Every shape is a box, so the model will learn to draw boxes")
    return found
