"""Labels that are drawn from shapes, and what the formats made of shapes share."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from pycocotools import mask as coco_mask

from ..class_mapping import BACKGROUND, is_background
from ..io.masks import IGNORE_INDEX, RawMask, count_codes
from ..paired_folders import normal
from ..problems import DataProblem, note_about
from ..samples import FoundSamples, Sample
from .export_folder import ExportFolder, parents, reporting_malformed, split_named, stem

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


def turned(points: np.ndarray, centre: np.ndarray, degrees: float) -> np.ndarray:
    """Clockwise on the screen."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return (points - centre) @ np.array([[cos, sin], [-sin, cos]]) + centre


def box_corners(left: float, top: float, right: float, bottom: float) -> np.ndarray:
    return vertices([left, top, right, top, right, bottom, left, bottom])


def ellipse_points(centre: np.ndarray, radii: Sequence[float]) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, 180, endpoint=False)
    return vertices(centre + np.stack([np.cos(angles), np.sin(angles)], 1) * radii)


def _trim(patch: Patch, size: Size) -> Patch:
    """Down to the covered pixels that are inside the image, so that many shapes fit in memory."""
    top, left, covered = patch
    covered = covered[max(-top, 0) : max(size[0] - top, 0), max(-left, 0) : max(size[1] - left, 0)]
    rows, columns = np.flatnonzero(covered.any(1)), np.flatnonzero(covered.any(0))
    if not len(rows):
        return 0, 0, np.zeros((0, 0), bool)
    covered = covered[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1].copy()
    return max(top, 0) + int(rows[0]), max(left, 0) + int(columns[0]), covered


@dataclass(frozen=True)
class ShapeLabel:
    """One image's shapes. ``size`` is the image's, if the annotation file states it."""

    path: str
    part: str
    size: Size | None
    shapes: Sequence[Shape]
    predicted: bool = False

    def read(self, size: Size, exif: str) -> RawMask:
        if self.size and self.size != tuple(size):
            stated, real = (f"{s[1]}×{s[0]}" for s in (self.size, size))
            cause = f"it has {self.part!r} as {stated}, and that image is {real}"
            raise DataProblem(self.path, cause, "Export the images with their labels")
        names = list(dict.fromkeys([BACKGROUND, *(shape.name for shape in self.shapes)]))
        codes = np.zeros(size, np.uint8 if len(names) <= 256 else np.uint16)
        # Each pixel keeps the rank of the shape on top, so that one shape is held at a time.
        layers = {layer: rank for rank, layer in enumerate(sorted({s.layer for s in self.shapes}))}
        ranks = np.zeros(size, np.uint32 if (len(layers) + 1) * codes.size < 2**32 else np.uint64)
        faults: list[DataProblem] = []
        with reporting_malformed(self.path, f"a shape of {self.part!r}", faults):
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

    def drawn_upright(self, size: Size, turn: int) -> bool:
        """Labelling tools show images upright, so only the stated size can say otherwise."""
        return not (turn >= 5 and size[0] != size[1] and self.size == tuple(size))

    def is_prediction(self) -> bool:
        return self.predicted


class ShapeCollector:
    """Gathers one format's drawings into ``FoundSamples``."""

    def __init__(self, folder: ExportFolder, format: str) -> None:
        self.folder, self.result = folder, FoundSamples(format=format)
        self.skipped: Counter = Counter()  # shapes without an area, by their kind
        self._taken: dict[str, tuple[str, str]] = {}  # an image's source, and its name there
        self._absent: list[tuple[str, str]] = []

    def entry(self, source: str, where: str) -> Any:
        return reporting_malformed(self.folder.path(source), where, self.result.problems)

    def add(
        self,
        source: str,
        reference: str,
        image: str | None,
        size: Size | None,
        shapes: Iterable[Shape],
        split: str | None = None,
        predicted: bool = False,
    ) -> None:
        path = self.folder.path(source)
        if image is None:
            self._absent.append((path, reference))
            return
        if image in self._taken:
            cause = f"it labels {image!r}, which {self._taken[image][0]} has labelled already"
            raise DataProblem(path, cause, "Keep one set of labels for each image")
        self._taken[image] = source, reference
        size = size if size and all(size) else None
        drawing = ShapeLabel(path, image, size, tuple(shapes), predicted)
        self.result.samples.append(Sample(stem(image), self.folder.path(image), drawing, split))

    def _release_namesakes(self) -> None:
        """A file whose folders are right elsewhere does not mean ``a/1.jpg`` by ``b/1.jpg``."""

        def folder_of(name: str) -> str:
            return "".join(parents(normal(name).lower())[-1:]).strip(".")

        places = {i: (s, folder_of(i), folder_of(name)) for i, (s, name) in self._taken.items()}
        right = {(source, own) for source, own, said in places.values() if own == said}
        for image, (source, own, said) in places.items():
            moved = own == said or not (own and said) or split_named(own)
            if not moved and right & {(source, own), (source, said)}:
                self._absent.append((self.folder.path(source), self._taken.pop(image)[1]))
        self.result.samples = [s for s in self.result.samples if s.label.part in self._taken]  # type: ignore[union-attr]

    def finish(self, declared: Iterable[str]) -> FoundSamples:
        """``declared`` has the format's own list of classes, in its order."""
        self._release_namesakes()
        result = self.result
        # The labels' word on the split beats a folder's name, where it tells images apart.
        telling = len({sample.split for sample in result.samples} - {None}) > 1
        result.samples = [
            sample
            if telling and sample.split
            else sample._replace(split=self.folder.split_of(sample.label.part) or sample.split)  # type: ignore[union-attr]
            for sample in result.samples
        ]
        result.unlabelled += [
            self.folder.path(n) for n in self.folder.images if n not in self._taken
        ]
        absent = [reference for _, reference in self._absent]
        if absent and (not result.samples or many_unmatched(result, len(absent))):
            remedy = "Put the images in the same folder or zip as their labels, under their names"
            result.problems += [
                DataProblem(path, f"its image {name!r} is not in the data", remedy)
                for path, name in self._absent
            ]
        result.notes += note_about(
            absent, "labelled image(s) are not in the data, and are left out"
        )
        if self.skipped:
            kinds = ", ".join(f"{count} {kind}" for kind, count in self.skipped.items())
            result.notes.append(f"Shapes without an area are left out: {kinds}")
        used = {shape.name for s in result.samples for shape in s.label.shapes} - {None}  # type: ignore[union-attr]
        names = list(dict.fromkeys([*declared, *sorted(used)]))
        if len(names) >= IGNORE_INDEX:
            names = [name for name in names if name in used]
        result.values = [BACKGROUND] * (BACKGROUND not in names) + names  # type: ignore[assignment, operator]
        result.classes = [BACKGROUND if is_background(str(n)) else str(n) for n in result.values]
        return result


def many_unmatched(found: FoundSamples, labels: int) -> bool:
    """Leftovers on both sides mean that names differ, not that some data is unlabelled."""
    return min(labels, len(found.unlabelled)) >= max(2, 0.05 * (labels + len(found.samples)))
