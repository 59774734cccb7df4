"""``results.csv``: each image's confidence, and each class's pixels and regions."""

import csv
import tempfile
import threading
from collections.abc import Iterator, Sequence
from itertools import chain, count
from pathlib import Path
from typing import IO

import cv2
import numpy as np

from mmseg_moe.datasets.io.masks import count_codes
from mmseg_moe.utils.escaping import as_cell
from mmseg_moe.utils.files import atomic_path

from .predictor import Prediction


def _open(path: Path, mode: str) -> IO[str]:
    """Excel needs the byte-order mark to read UTF-8."""
    return open(path, mode, encoding="utf-8-sig", errors="surrogateescape", newline="")


def _read_rows(path: Path) -> Iterator[list[str]]:
    if path.is_file():
        with _open(path, "r") as stream:
            yield from csv.reader(stream)


class ResultsTable:
    """Rows wait in a temporary file, and ``save`` joins them to those of earlier calls.

    A file with other columns, such as a user's own or another model's, is left alone, and ours
    gets a number.
    """

    def __init__(self, folder: Path, classes: Sequence[str]) -> None:
        self.folder = folder
        self.classes = classes
        counts = [f"{name}_{what}" for name in classes for what in ("pixels", "regions")]
        self._header = [*map(as_cell, ["image", "confidence", *counts])]
        self._area_header = [as_cell(f"{name}_area") for name in classes]
        self._has_areas = False
        self._sources: set[object] = set()
        self._new_rows = tempfile.TemporaryFile(  # noqa: SIM115
            "w+", encoding="utf-8", errors="surrogateescape", newline=""
        )
        self._lock = threading.Lock()

    def add(
        self,
        name: str,
        prediction: Prediction,
        pixel_area: float | None = None,
        frame: int | None = None,
    ) -> None:
        """``pixel_area`` is in a map's units."""
        pixels = [0] * len(self.classes)
        regions = [0] * len(self.classes)
        for label, size in zip(*count_codes(prediction.labels), strict=True):
            if label < len(self.classes):
                own = (prediction.labels == label).view(np.uint8)
                pixels[label] = int(size)
                regions[label] = cv2.connectedComponents(own, connectivity=4)[0] - 1
        image = name if frame is None else f"{name}/{frame:06}"
        row = [as_cell(image), prediction.mean_confidence()]
        for pair in zip(pixels, regions, strict=True):
            row += pair
        if pixel_area is not None:
            row += [float(f"{size * pixel_area:.10g}") for size in pixels]
        with self._lock:
            self._has_areas = self._has_areas or pixel_area is not None
            self._sources.add(as_cell(name))
            csv.writer(self._new_rows).writerow(row)

    def _is_ours_or_free(self, path: Path) -> bool:
        try:
            header = next(_read_rows(path), None)
        except csv.Error:
            return False
        return not path.exists() or header in (self._header, self._header + self._area_header)

    def save(self) -> None:
        """An image that is predicted again loses its earlier row."""
        with self._new_rows:
            if not self._sources:
                return
            names = (f"results.{number}.csv" if number else "results.csv" for number in count())
            path = next(filter(self._is_ours_or_free, (self.folder / name for name in names)))
            old_rows = _read_rows(path)
            had_areas = len(next(old_rows, ())) > len(self._header)
            header = self._header + (self._area_header if had_areas or self._has_areas else [])
            self._new_rows.seek(0)
            with atomic_path(path) as partial, _open(partial, "w") as stream:
                writer = csv.writer(stream)
                writer.writerow(header)
                for row in chain(filter(self._is_kept, old_rows), csv.reader(self._new_rows)):
                    writer.writerow(row + [""] * (len(header) - len(row)))

    def _is_kept(self, row: list[str]) -> bool:
        return bool(row) and self._sources.isdisjoint([row[0], row[0].rpartition("/")[0]])
