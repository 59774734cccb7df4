"""Predictions as shapes for a labelling tool. Unless simplified, they read back exactly."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from pycocotools import mask as coco_mask
from scipy.spatial import KDTree

from mmseg_moe.datasets.formats.class_lists import IGNORED
from mmseg_moe.datasets.formats.coco import MODEL_LABELLED
from mmseg_moe.datasets.formats.shapes import MAX_VERTICES
from mmseg_moe.datasets.io.masks import count_codes
from mmseg_moe.datasets.mask_decoder import is_background
from mmseg_moe.utils import Output

from .prediction import Prediction

MIN_AGREEMENT = 0.983  # tools fill a polygon's edge differently, and should still get 98 %
# From coarse to fine, as shares of the image's side.
TOLERANCES = (0.008, 0.005, 0.0035, 0.0025, 0.0018, 0.0012, 0.0008, 0.0004, 0)
SPECK_SIDE = 4  # in tolerances
Outline = tuple[int, np.ndarray]  # a class, and N×2 vertices


def _simplify(outlines: Sequence[Outline], tolerance: float) -> list[Outline]:
    result = []
    for label, ring in outlines:
        if cv2.contourArea(ring) >= (SPECK_SIDE * tolerance) ** 2:
            # A small shape would lose its form at a tolerance that suits the image.
            own = min(tolerance, 0.02 * cv2.arcLength(ring, True))
            result.append((label, cv2.approxPolyDP(ring, own, True)[:, 0]))
    return result


def simplified(outlines: Sequence[Outline], labels: np.ndarray, background: int) -> list[Outline]:
    """The coarsest outlines that, drawn in order over ``background``, nearly give ``labels``."""
    for share in TOLERANCES:
        result = _simplify(outlines, share * labels.size**0.5)
        drawn = np.full(labels.shape, background, np.int32)
        for label, ring in result:
            cv2.fillPoly(drawn, [ring], (label,))
        has_every_class = {label for label, _ in result} == {label for label, _ in outlines}
        is_fine = share <= TOLERANCES[3]
        if (drawn == labels).mean() >= MIN_AGREEMENT and (has_every_class or is_fine):
            break
    return result


class Region(NamedTuple):
    """Pixels of one class that share sides. ``covered`` is within ``box``: x, y, width, height."""

    label: int
    box: list[int]
    covered: np.ndarray


def regions(labels: np.ndarray) -> Iterator[Region]:
    for label in count_codes(labels)[0].tolist():
        mask = (labels == label).view(np.uint8)
        _, parts, boxes, _ = cv2.connectedComponentsWithStats(mask, connectivity=4)
        for part, (x, y, width, height, _) in enumerate(boxes[1:].tolist(), 1):
            covered = parts[y : y + height, x : x + width] == part
            yield Region(label, [x, y, width, height], covered.view(np.uint8))


def along_pixel_edges(region: Region) -> np.ndarray:
    """One ring, as COCO has no holes: each is joined to the outline by a cut of no width."""
    doubled = region.covered.repeat(2, 0).repeat(2, 1)
    contours, nesting = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    rings = [(contours[at][:, 0] + 1) // 2 for at in np.argsort(nesting[0, :, 3], kind="stable")]
    outline, *holes = [ring[(ring != np.roll(ring, 1, 0)).any(1)] for ring in rings]
    detours: dict[int, list[np.ndarray]] = {}
    tree = KDTree(outline) if holes else None
    for hole in holes:
        distances, nearest = tree.query(hole)  # type: ignore[union-attr]
        hole = np.roll(hole, -distances.argmin(), 0)
        at = int(nearest[distances.argmin()])
        detours.setdefault(at, []).extend([hole, hole[:1], outline[at : at + 1]])
    pieces = []
    done = 0
    for at in sorted(detours):
        pieces += [outline[done : at + 1], *detours[at]]
        done = at + 1
    return np.concatenate([*pieces, outline[done:]]) + region.box[:2]


class CocoFile:
    def __init__(self, output: Output, classes: Sequence[str]) -> None:
        self.output = output
        self.classes = classes
        self.images: list[dict] = []
        self.annotations: list[str] = []
        self._has_no_data = False

    def add(self, prediction: Prediction, name: str) -> None:
        labels = prediction.labels
        height, width = labels.shape
        image = len(self.images) + 1
        self.images.append({"id": image, "file_name": name, "height": height, "width": width})
        for region in regions(labels):
            label = min(region.label, len(self.classes))
            if label == len(self.classes):
                self._has_no_data = True
            elif is_background(self.classes[label]):
                continue
            ring = along_pixel_edges(region)
            outline: list | dict = [ring.ravel().tolist()]
            if len(ring) > MAX_VERTICES // 2:
                x, y, wide, tall = region.box
                whole = np.pad(region.covered, ((y, height - y - tall), (x, width - x - wide)))
                coded = coco_mask.encode(np.asfortranarray(whole))
                outline = {"size": coded["size"], "counts": coded["counts"].decode()}
            annotation = {
                "id": len(self.annotations) + 1,
                "image_id": image,
                "category_id": label + 1,
                "segmentation": outline,
                "area": int(np.count_nonzero(region.covered)),
                "bbox": region.box,
                "score": prediction.mean_confidence(region.covered, *region.box[:2]),
                "iscrowd": 1 if isinstance(outline, dict) else 0,
                MODEL_LABELLED: True,
            }
            self.annotations.append(json.dumps(annotation, separators=(",", ":")))

    def write(self) -> None:
        names = [*self.classes, IGNORED] if self._has_no_data else self.classes
        info = {"description": "Model-labelled by mmseg-moe", "version": self.output.stamp}
        categories = [{"id": k, "name": name} for k, name in enumerate(names, 1)]
        head: dict = {"info": {**info, MODEL_LABELLED: True}, "licenses": []}
        head.update(categories=categories, images=self.images)
        listed = ",\n".join(self.annotations)
        self.output.write(f'{json.dumps(head)[:-1]}, "annotations": [\n{listed}\n]}}\n')


def _outlines(labels: np.ndarray, background: int) -> list[Outline]:
    """LabelMe draws in order, so what fills a hole comes after what surrounds it."""
    outlines = []
    for region in regions(labels):
        x, y, width, height = region.box
        enclosed = min(x, y) > 0 and x + width < labels.shape[1] and y + height < labels.shape[0]
        if enclosed or region.label != background:
            mode = cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
            rings, _ = cv2.findContours(region.covered, *mode, offset=(x, y))
            outlines.append((width * height, region.label, rings[0][:, 0]))
    return [(label, ring) for _, label, ring in sorted(outlines, key=lambda item: -item[0])]


def write_labelme(
    labels: np.ndarray,
    classes: Sequence[str],
    image: Path,
    output: Output,
    to_correct: bool = False,
) -> None:
    """``to_correct`` gives fewer vertices, and a file that counts only once a person saves it."""
    background = next((index for index, name in enumerate(classes) if is_background(name)), -1)
    outlines = _outlines(labels, background)
    if to_correct:
        outlines = simplified(outlines, labels, background)
    shapes = []
    for label, ring in outlines:
        points = ring.tolist()
        name = classes[label] if label < len(classes) else IGNORED
        points += points[-1:] * (3 - len(points))
        shape = dict(label=name, points=points, group_id=None, shape_type="polygon")
        shapes.append({**shape, "description": "model-labelled", "flags": {}})
    relative_path = os.path.relpath(image.resolve(), output.path.parent.resolve())
    content = {
        "version": "5.5.0",
        "flags": {MODEL_LABELLED: True},
        "shapes": shapes,
        "imagePath": Path(relative_path).as_posix(),
        "imageData": None,
        "imageHeight": labels.shape[0],
        "imageWidth": labels.shape[1],
        "written_by": output.stamp,
        "suggested": to_correct,
    }
    output.write(json.dumps(content))
