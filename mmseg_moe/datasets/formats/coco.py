"""COCO: polygons, and run lengths as a list or as a string. It gives shapes no order."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np
from pycocotools import mask as coco_mask

from mmseg_moe.utils import is_edited

from ..io.masks import Author
from ..samples import FoundSamples
from .class_lists import IGNORED, clean_name
from .export_folder import ExportFolder, basename, only_boxes_error, stem
from .shapes import Patch, Shape, ShapeCollector, Size, box_corners, polygon, vertices

MODEL_LABELLED = "model_labelled"


def _run_lengths(text: str) -> np.ndarray:
    """pycocotools trusts these to fill the image, and reads stray memory where they do not.

    Each is five-bit groups, low first; from the fourth on, as a difference from the last but one.
    """
    groups = np.frombuffer(text.encode("ascii"), np.uint8).astype(np.int64) - 48
    ends = np.flatnonzero(groups & 32 == 0)
    starts = np.append(0, ends[:-1] + 1)
    if groups.min() < 0 or groups.max() > 63 or groups[-1] & 32 or (ends - starts).max() > 6:
        raise ValueError("its run lengths are not in COCO's code")
    places = np.arange(len(groups)) - np.repeat(starts, ends - starts + 1)
    runs = np.add.reduceat((groups & 31) << 5 * places, starts)
    runs -= (groups[ends] >> 4 & 1) << 5 * (ends - starts + 1)
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs


def _decode(segmentation: dict, size: Size) -> Patch:
    counts = segmentation["counts"]
    runs = _run_lengths(counts) if isinstance(counts, str) else np.array(counts, np.int64)
    if tuple(segmentation["size"]) != size or runs.min() < 0 or runs.sum() != size[0] * size[1]:
        raise ValueError("its run lengths do not fill its image")
    coded = coco_mask.frPyObjects({"size": list(size), "counts": runs.tolist()}, *size)
    return 0, 0, coco_mask.decode(coded).view(bool)


def _shape(
    annotation: dict, name: str, unit: tuple[int, int] | None, collector: ShapeCollector
) -> Shape | None:
    """A crowd counts as its class. What has only a box is unknown, so ignored, under all else.

    Args:
        unit: A width and height of which the coordinates are fractions. By default they are pixels.
    """

    def fill(*rings: np.ndarray) -> Callable[[Size], Patch] | None:
        if unit is None:
            return polygon(*rings)
        return polygon(*(ring / unit for ring in rings), relative=True)

    own_name = None if name == IGNORED else name
    segmentation = annotation.get("segmentation")
    if isinstance(segmentation, dict):
        return Shape(own_name, partial(_decode, segmentation))
    if segmentation:
        rings = segmentation if isinstance(segmentation[0], list) else [segmentation]
        draw = fill(*map(vertices, rings))
        if draw:
            return Shape(own_name, draw)
    left, top, width, height = map(float, annotation.get("bbox") or (0, 0, 0, 0))
    draw = fill(box_corners(left, top, left + width, top + height))
    if draw and width * height > 0:
        collector.unknown_areas += 1
        return Shape(None, draw, layer=-1)
    collector.without_area["of under three points"] += 1
    return None


def _author(annotations: list[dict], content: dict, was_edited: Callable[[], bool]) -> Author:
    """One shape without our mark shows that a person has worked on the image."""
    marked = [bool(annotation.get(MODEL_LABELLED)) for annotation in annotations]
    if any(marked):
        return Author.MODEL if all(marked) else Author.CORRECTED
    if not annotations and MODEL_LABELLED in _info(content) and not was_edited():
        return Author.MODEL
    return Author.PERSON


def _info(content: dict) -> dict:
    info = content.get("info")
    return info if isinstance(info, dict) else {}


def _read_file(source: str, content: dict, collector: ShapeCollector) -> None:
    folder = collector.folder
    names = {str(entry["id"]): clean_name(entry["name"]) for entry in content["categories"]}
    images = {str(image["id"]): image for image in content["images"]}
    if len(images) < len(content["images"]):
        raise ValueError("two images have one id")
    annotations = defaultdict(list)
    for annotation in content["annotations"]:
        with collector.parsing(source, f"annotation {annotation.get('id')}"):
            image_id = str(annotation["image_id"])
            category = str(annotation["category_id"])
            if image_id not in images or category not in names:
                raise ValueError(f"there is no image {image_id}, or no category {category}")
            annotations[image_id].append(annotation)

    # Label Studio scales its percentages by a size that may be that of the unrotated photo.
    from_percentages = _info(content).get("contributor") == "Label Studio"
    was_edited = cache(partial(is_edited, Path(folder.path(source))))
    split = folder.split_names.find(stem(basename(source))) or folder.split_of(source)
    for image_id, image in images.items():
        with collector.parsing(source, f"image {image_id}"):
            height = int(image.get("height") or 0)
            width = int(image.get("width") or 0)
            unit = (width, height) if from_percentages and width and height else None
            shapes = [
                _shape(annotation, names[str(annotation["category_id"])], unit, collector)
                for annotation in annotations[image_id]
            ]
            name = image["file_name"]
            found = folder.find_image(name, source, split)
            size = None if unit else (height, width)
            author = _author(annotations[image_id], content, was_edited)
            drawn = filter(None, shapes)
            collector.add(source, name, found, drawn, size=size, split=split, author=author)


def _declared_names(content: dict) -> list[str]:
    """Roboflow adds an unused category that only heads the others."""
    used = {str(annotation.get("category_id")) for annotation in content["annotations"]}
    categories = sorted(content["categories"], key=lambda entry: int(entry["id"]))
    names = []
    for category in categories:
        name = category["name"]
        has_members = any(c.get("supercategory") == name for c in categories if c is not category)
        is_heading = has_members and category.get("supercategory") != name
        if name != IGNORED and (str(category["id"]) in used or not is_heading):
            names.append(clean_name(name))
    return names


def read(folder: ExportFolder) -> FoundSamples | None:
    files = folder.documents_with("images", "annotations", "categories")
    collector = ShapeCollector(folder, "COCO")
    outlined = []
    for name, content in files.items():
        with collector.parsing(name, "the file"):
            if any(entry.get("segmentation") for entry in content["annotations"]):
                outlined.append(name)
    # A keypoint file repeats the people's outlines.
    outlined = [name for name in outlined if "keypoints" not in basename(name)] or outlined
    if not outlined and not collector.found.problems:
        for name, content in files.items():
            if any("bbox" in annotation for annotation in content["annotations"]):
                raise only_boxes_error(folder.path(name))
        return None
    declared_names = []
    for name, content in files.items():
        if name not in outlined:
            collector.found.left_out[folder.path(name)] = "have no outlines of their own"
            continue
        with collector.parsing(name, "the file"):
            _read_file(name, content, collector)
            declared_names += _declared_names(content)
    return collector.finish(declared_names)
