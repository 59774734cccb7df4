"""What the readers of shape formats share: from labelled entries to ``FoundSamples``."""

from collections import Counter
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import NamedTuple

from ..io.file_listing import normalize_path
from ..io.masks import IGNORE_INDEX, Author
from ..problems import DataProblem, note_about
from ..samples import FoundSamples, Sample
from .export_folder import ExportFolder, parents, reporting_malformed, stem
from .shapes import Shape, ShapeLabel, Size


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
