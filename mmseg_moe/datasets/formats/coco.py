"""COCO: polygons, and run lengths as a list or as a string. It gives shapes no order."""

from collections import defaultdict
from functools import partial

import numpy as np
from pycocotools import mask as coco_mask

from ..samples import FoundSamples
from .class_lists import clean
from .export_folder import ExportFolder, base, boxes_alone, split_named, stem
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


def _shape(annotation: dict, name: str, collector: ShapeCollector) -> Shape | None:
    """A crowd counts as its class. What has only a box is unknown, so void, under all else."""
    segmentation = annotation.get("segmentation")
    if isinstance(segmentation, dict):
        return Shape(name, partial(_decode, segmentation))
    if segmentation:
        rings = segmentation if isinstance(segmentation[0], list) else [segmentation]
        if draw := polygon(*map(vertices, rings)):
            return Shape(name, draw)
        collector.skipped["of under three points"] += 1
        return None
    left, top, width, height = map(float, annotation["bbox"])
    collector.skipped["with only a box (void)"] += 1
    return Shape(None, polygon(box_corners(left, top, left + width, top + height)), -1)  # type: ignore[arg-type]


def _read_file(source: str, content: dict, collector: ShapeCollector) -> None:
    folder = collector.folder
    names = {str(category["id"]): clean(category["name"]) for category in content["categories"]}
    images = {str(image["id"]): image for image in content["images"]}
    if len(images) < len(content["images"]):
        raise ValueError("two images have one id")
    shapes, doubtful = defaultdict(list), set()
    for annotation in content["annotations"]:
        with collector.entry(source, f"annotation {annotation.get('id')}"):
            image, category = str(annotation["image_id"]), str(annotation["category_id"])
            if image not in images or category not in names:
                raise ValueError(f"there is no image {image}, or no category {category}")
            if shape := _shape(annotation, names[category], collector):
                shapes[image].append(shape)
            if annotation.get(MODEL_LABELLED):
                doubtful.add(image)
    split = split_named(stem(base(source))) or folder.split_of(source)
    for key, image in images.items():  # one without annotations is all background
        with collector.entry(source, f"image {key}"):
            name, size = (
                image["file_name"],
                (int(image.get("height", 0)), int(image.get("width", 0))),
            )
            found = folder.find_image(name, source, split)
            collector.add(source, name, found, size, shapes[key], split, key in doubtful)


def read(folder: ExportFolder) -> FoundSamples | None:
    files = {
        name: content
        for name, content in folder.documents.items()
        if isinstance(content, dict) and {"images", "annotations", "categories"} <= content.keys()
    }
    collector, outlined = ShapeCollector(folder, "COCO"), {}
    for name, content in files.items():
        with collector.entry(name, "the file"):
            if any(entry.get("segmentation") for entry in content["annotations"]):
                outlined[name] = content
    # A keypoint file repeats the people's outlines.
    outlined = {n: c for n, c in outlined.items() if "keypoints" not in base(n)} or outlined
    if not outlined and not collector.result.problems:
        boxed = (
            n for n, content in files.items() if any("bbox" in a for a in content["annotations"])
        )
        if source := next(boxed, None):
            raise boxes_alone(folder.path(source))
        return None
    collector.result.notes += [
        f"{folder.path(name)} has no outlines of its own, and is left out"
        for name in files
        if name not in outlined
    ]
    declared: list[str] = []
    for name, content in outlined.items():
        with collector.entry(name, "the file"):
            _read_file(name, content, collector)
            used = {str(annotation.get("category_id")) for annotation in content["annotations"]}
            for category in sorted(content["categories"], key=lambda entry: int(entry["id"])):
                others = (
                    c.get("supercategory") for c in content["categories"] if c is not category
                )
                heads_others = (
                    category["name"] in others and category.get("supercategory") != category["name"]
                )
                if str(category["id"]) in used or not heads_others:
                    declared.append(clean(category["name"]))
    return collector.finish(declared)
