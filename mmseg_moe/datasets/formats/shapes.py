"""Labels that are drawn from shapes."""

import base64
import io
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask

from ..io.file_listing import normalize_path
from ..io.masks import IGNORE_INDEX, Author, RawMask, count_codes
from ..mask_decoder import BACKGROUND
from ..problems import DataProblem, note_about
from ..samples import FoundSamples, Sample
from .export_folder import ExportFolder, parents, reporting_malformed, stem

MAX_VERTICES = 100_000  # of one shape
MAX_OUTLINE = 10_000_000  # pixels; pycocotools holds five points for each
Size = tuple[int, ...]
# The top and left of a window, and which of its pixels are covered. It may pass the edges.
Patch = tuple[int, int, np.ndarray]


class Shape(NamedTuple):
    """``name`` is ``None`` for void. Higher layers lie on top; within one, smaller shapes do."""

    name: str | None
    draw: Callable[[Size], Patch]
    layer: float = 0


def vertices(values: Any) -> np.ndarray:
    points = np.asarray(values, float)
    if points.size > 2 * MAX_VERTICES:
        raise ValueError(f"a shape has more than the limit of {MAX_VERTICES} vertices")
    if points.size % 2 or not np.isfinite(points).all():
        raise ValueError("its coordinates are not pairs of numbers")
    return points.reshape(-1, 2)


def require_near(points: np.ndarray, size: Size) -> None:
    outline = np.abs(points - np.roll(points, 1, 0)).max(1).sum()
    if np.abs(points).max() > 10 * max(size) + 1000 or outline > MAX_OUTLINE:
        raise ValueError("a shape lies far outside its image, or is too long")


def _fill(rings: Sequence[np.ndarray], relative: bool, size: Size) -> Patch:
    rings = [ring * size[::-1] if relative else ring for ring in rings]
    for ring in rings:
        require_near(ring, size)
    points = np.concatenate(rings)
    start = np.clip(np.floor(points.min(0)) - 1, 0, np.array(size[::-1]) - 1).astype(int)
    width, height = (np.clip(np.ceil(points.max(0)) + 1, start + 1, size[::-1]) - start).astype(int)
    runs = coco_mask.frPyObjects([(ring - start).ravel().tolist() for ring in rings], height, width)
    return int(start[1]), int(start[0]), coco_mask.decode(coco_mask.merge(runs)).view(bool)


def polygon(*rings: np.ndarray, relative: bool = False) -> Callable[[Size], Patch] | None:
    """The union of rings, filled as COCO does. ``None`` if none has an area."""
    rings = tuple(ring for ring in rings if len(ring) >= 3)
    return partial(_fill, rings, relative) if rings else None


def rotated(points: np.ndarray, centre: np.ndarray, degrees: float) -> np.ndarray:
    """Clockwise on the screen."""
    cos = np.cos(np.radians(degrees))
    sin = np.sin(np.radians(degrees))
    return (points - centre) @ np.array([[cos, sin], [-sin, cos]]) + centre


def box_corners(left: float, top: float, right: float, bottom: float) -> np.ndarray:
    return vertices([left, top, right, top, right, bottom, left, bottom])


def ellipse_points(centre: np.ndarray, radii: Sequence[float]) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, 180, endpoint=False)
    return vertices(centre + np.stack([np.cos(angles), np.sin(angles)], 1) * radii)


def paste_png(encoded: str, top: int, left: int, size: Size) -> Patch:
    """A mask in a base64 PNG: what is opaque if it has transparency, or else what is not black."""
    try:
        with Image.open(io.BytesIO(base64.b64decode(encoded)), formats=["PNG"]) as image:
            if image.width > size[1] + 2 or image.height > size[0] + 2:
                raise ValueError("a mask is larger than its image")
            bands = np.atleast_3d(np.asarray(image))
    except (OSError, Image.DecompressionBombError) as error:
        raise ValueError("a mask is not a PNG") from error
    has_transparency = bands.shape[2] in (2, 4) and bands[..., -1].min() == 0
    return top, left, bands[..., -1 if has_transparency else 0] != 0


def _trim(patch: Patch, size: Size) -> Patch:
    """Down to the covered pixels that are inside the image, so that many shapes fit in memory."""
    top, left, covered = patch
    covered = covered[max(-top, 0) : max(size[0] - top, 0), max(-left, 0) : max(size[1] - left, 0)]
    rows = np.flatnonzero(covered.any(1))
    columns = np.flatnonzero(covered.any(0))
    if not len(rows):
        return 0, 0, np.zeros((0, 0), bool)
    covered = covered[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1].copy()
    return max(top, 0) + int(rows[0]), max(left, 0) + int(columns[0]), covered


@dataclass(frozen=True)
class ShapeLabel:
    """One image's shapes.

    Attributes:
        path: The annotation file. It is empty where the format takes a missing file for no shapes.
        image: The image's name in the folder.
        size: The image's height and width, if the annotation file states them.
    """

    path: str
    image: str
    size: Size | None
    shapes: Sequence[Shape]
    made_by: Author = Author.PERSON

    @property
    def cache_key(self) -> tuple:
        # In YOLO, the names come from another file.
        return self.image, [shape.name for shape in self.shapes]

    @property
    def is_empty(self) -> bool:
        return not self.shapes

    def read(self, size: Size, exif: str) -> RawMask:
        if self.size and self.size != tuple(size):
            stated, real = (f"{s[1]}×{s[0]}" for s in (self.size, size))
            cause = f"it has {self.image!r} as {stated}, and that image is {real}"
            raise DataProblem(self.path, cause, "Export the images with their labels")
        names = list(dict.fromkeys([BACKGROUND, *(shape.name for shape in self.shapes)]))
        codes = np.zeros(size, np.uint8 if len(names) <= 256 else np.uint16)
        # Each pixel keeps the rank of the shape on top, so that one shape is held at a time.
        layers = {layer: rank for rank, layer in enumerate(sorted({s.layer for s in self.shapes}))}
        ranks = np.zeros(size, np.uint32 if (len(layers) + 1) * codes.size < 2**32 else np.uint64)
        faults: list[DataProblem] = []
        with reporting_malformed(self.path, f"a shape of {self.image!r}", faults):
            for shape in self.shapes:
                top, left, covered = _trim(shape.draw(size), size)
                window = np.s_[top : top + covered.shape[0], left : left + covered.shape[1]]
                rank = (layers[shape.layer] + 1) * codes.size - int(np.count_nonzero(covered))
                covered &= ranks[window] <= rank
                np.copyto(ranks[window], ranks.dtype.type(rank), where=covered)
                np.copyto(codes[window], codes.dtype.type(names.index(shape.name)), where=covered)
        if faults:
            raise faults[0]
        used, counts = count_codes(codes)
        return RawMask(self.path, "shapes", codes, used, counts, None, [], [names[c] for c in used])

    def drawn_upright(self, size: Size, orientation: int) -> bool:
        """Labelling tools show images upright, so only the stated size can say otherwise."""
        return not (orientation >= 5 and size[0] != size[1] and self.size == tuple(size))

    def author(self) -> Author:
        return self.made_by


class _Entry(NamedTuple):
    """``reference`` is what the annotation file ``source`` calls the image."""

    source: str
    reference: str
    label: ShapeLabel
    split: str | None


def _parent_name(name: str) -> str:
    return "".join(parents(normalize_path(name).lower())[-1:]).strip(".")


class ShapeCollector:
    """Gathers one format's shapes, image by image.

    Attributes:
        without_area: How many lines, points and the like there were, by their kind.
        unknown_areas: How many shapes mark an area as ignored, for want of an outline or a class.
    """

    def __init__(self, folder: ExportFolder, format: str) -> None:
        self.folder = folder
        self.found = FoundSamples(format)
        self.without_area: Counter[str] = Counter()
        self.unknown_areas = 0
        self._entries: dict[str, _Entry] = {}
        self._missing_images: list[str] = []

    def parsing(self, source: str, where: str) -> AbstractContextManager:
        """Within it, a malformed entry becomes a problem that names ``source`` and ``where``."""
        return reporting_malformed(self.folder.path(source), where, self.found.problems)

    def add_orphan(self, source: str, reference: str) -> None:
        cause = f"its image {reference!r} is not in the data"
        remedy = "Put the images in the same folder or zip as their labels, under their names"
        self.found.orphans.append(DataProblem(self.folder.path(source), cause, remedy))
        self._missing_images.append(reference)

    def add(
        self,
        source: str,
        reference: str,
        image: str | None,
        shapes: Iterable[Shape],
        *,
        size: Size | None = None,
        split: str | None = None,
        author: Author = Author.PERSON,
    ) -> None:
        """Record that the annotation file ``source`` gives ``image`` these shapes."""
        if image is None:
            return self.add_orphan(source, reference)
        path = source and self.folder.path(source)
        label = ShapeLabel(path, image, size if size and all(size) else None, tuple(shapes), author)
        earlier = self._entries.get(image)
        if earlier and earlier.label.author() == author:
            is_copy = self.folder.digest(earlier.source) == self.folder.digest(source)
            if is_copy and earlier.source != source:
                self.found.left_out[path] = "are copies of other label files"
                return
            cause = f"it labels {image!r}, which {earlier.source} has labelled already"
            raise DataProblem(path, cause, "Keep one set of labels for each image")
        entry = _Entry(source, reference, label, split)
        if earlier:  # such as a prediction, and its correction in another folder
            entry, unused = sorted([entry, earlier], key=lambda own: own.label.author())
            self.found.left_out[unused.label.path] = "label images that have other labels too"
        self._entries[image] = entry

    def _release_namesakes(self) -> None:
        """A file whose folders are right elsewhere does not mean ``a/1.jpg`` by ``b/1.jpg``."""
        right_folders = {
            (entry.source, _parent_name(image))
            for image, entry in self._entries.items()
            if _parent_name(image) == _parent_name(entry.reference)
        }
        for image, entry in list(self._entries.items()):
            actual = _parent_name(image)
            stated = _parent_name(entry.reference)
            if actual == stated or not (actual and stated) or self.folder.split_names.find(actual):
                continue
            if right_folders & {(entry.source, actual), (entry.source, stated)}:
                del self._entries[image]
                self.add_orphan(entry.source, entry.reference)

    def finish(self, declared_names: Iterable[str]) -> FoundSamples:
        """``declared_names`` is the format's own list of classes, in its order."""
        self._release_namesakes()
        found = self.found
        # The labels' own splits beat the folders' names, where they tell images apart.
        states_splits = len({entry.split for entry in self._entries.values()} - {None}) > 1
        for image, entry in self._entries.items():
            split = self.folder.split_of(image) or entry.split
            if states_splits and entry.split:
                split = entry.split
            found.samples.append(Sample(stem(image), self.folder.path(image), entry.label, split))

        found.notes += note_about(self._missing_images, "labelled image(s) are not in the data")
        if self.without_area:
            kinds = ", ".join(f"{count} {kind}" for kind, count in self.without_area.items())
            found.notes.append(f"Shapes without an area are left out: {kinds}")
        if self.unknown_areas:
            found.notes.append(
                f"{self.unknown_areas} object(s) have only a box, or no class, so their pixels are "
                "neither trained on nor scored"
            )
        shapes = (shape for entry in self._entries.values() for shape in entry.label.shapes)
        used = {shape.name for shape in shapes if shape.name is not None}
        found.shape_names = list(dict.fromkeys([*declared_names, *sorted(used)]))
        if len(found.shape_names) >= IGNORE_INDEX:
            found.shape_names = [name for name in found.shape_names if name in used]
        return found
