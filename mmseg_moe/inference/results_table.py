"""``results.csv``: each image's confidence, and each class's pixels and regions."""

import csv
import io
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from itertools import chain, count
from pathlib import Path
from typing import IO

import numpy as np
from filelock import SoftFileLock, Timeout

from mmseg_moe.ops.regions import Runs
from mmseg_moe.utils.escaping import as_cell
from mmseg_moe.utils.files import atomic_path

from .familiarity import NOT_CHECKED
from .prediction import Prediction

LAST_COLUMNS = ["model", "unfamiliar"]


def _open(path: Path, mode: str) -> IO[str]:
    """Excel needs the byte-order mark to read UTF-8."""
    return open(path, mode, encoding="utf-8-sig", errors="surrogateescape", newline="")


def _wait_for_turn(folder: Path) -> AbstractContextManager:
    """Several calls may write into one folder at once."""
    lock = SoftFileLock(folder / ".results.lock")
    try:
        return lock.acquire(timeout=60)
    except Timeout:  # a call that was killed has left it
        Path(lock.lock_file).unlink(missing_ok=True)
        return lock.acquire()


class ResultsTable:
    """Rows wait in a temporary file, and ``save`` joins them to those of earlier calls.

    A file with other columns, such as a user's own, is left alone, and ours gets a number.
    """

    def __init__(self, folder: Path, classes: Sequence[str], model: str) -> None:
        self.model = model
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
        runs = Runs.of(prediction.labels)
        (labels,) = runs.values
        classes = len(self.classes)
        pixels = np.bincount(labels, runs.lengths, classes)[:classes].astype(int)
        firsts = np.unique(runs.regions(labels), return_index=True)[1]
        regions = np.bincount(labels[firsts], minlength=classes)[:classes]
        image = name if frame is None else f"{name}/{frame:06}"
        counts = np.stack([pixels, regions], 1).ravel().tolist()
        row = [as_cell(image), prediction.mean_confidence(), *counts]
        row += [float(f"{size * pixel_area:.10g}") if pixel_area else "" for size in pixels]
        row += [as_cell(self.model), prediction.unfamiliar]
        with self._lock:
            self._has_areas = self._has_areas or pixel_area is not None
            self._sources.add(as_cell(name))
            csv.writer(self._new_rows).writerow(row)

    def _is_ours_or_free(self, path: Path) -> bool:
        with suppress(csv.Error), _open(path, "r") if path.is_file() else io.StringIO() as stream:
            header = [name for name in next(csv.reader(stream), []) if name not in LAST_COLUMNS]
            return not path.exists() or header in (self._header, self._header + self._area_header)
        return False

    def _earlier_rows(self, path: Path) -> Iterator[dict]:
        """An image that is predicted again loses its row. Older tables lack the last columns."""
        if path.exists():
            with _open(path, "r") as stream:
                for row in csv.DictReader(stream):
                    if self._sources.isdisjoint([row["image"], row["image"].rpartition("/")[0]]):
                        yield {"unfamiliar": NOT_CHECKED, **row}

    def save(self) -> None:
        if not self._sources:
            return self._new_rows.close()
        with self._new_rows, _wait_for_turn(self.folder):
            names = (f"results.{number}.csv" if number else "results.csv" for number in count())
            path = next(filter(self._is_ours_or_free, (self.folder / name for name in names)))
            had_areas = self._area_header[0] in next(self._earlier_rows(path), {})
            areas = self._area_header if had_areas or self._has_areas else []
            self._new_rows.seek(0)
            new = csv.DictReader(self._new_rows, self._header + self._area_header + LAST_COLUMNS)
            with atomic_path(path) as partial, _open(partial, "w") as stream:
                writer = csv.DictWriter(stream, self._header + areas + LAST_COLUMNS, "", "ignore")
                writer.writeheader()
                writer.writerows(chain(self._earlier_rows(path), new))
