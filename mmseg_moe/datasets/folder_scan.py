"""Reading a data folder's files, once in a command."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from mmseg_moe.utils.errors import InputError

from .analysis.likeness import related_pairs
from .analysis.sample_stats import SampleStats, read_sample_stats
from .formats.all_formats import read_all_formats
from .formats.export_folder import ExportFolder
from .io.zip_files import unpacked
from .problems import raise_problems


class FolderScan:
    """A folder's labelled images, each of them read once. The split is yet to come."""

    def __init__(self, root: Path, mask_suffix: str, images: str, exif: str) -> None:
        if not is_data(root):
            raise InputError(
                f"Not found: {root}. Name the data's folder, in a config by --data-root."
            )
        files = root if root.is_dir() else unpacked(root)
        self.folder = ExportFolder(files, mask_suffix, images)
        self.contents = read_all_formats(self.folder)
        self.samples, problems = read_sample_stats(self.contents.samples, exif)
        self.problems = self.contents.problems + problems
        if not self.samples:
            raise_problems(self.problems)
        vars(self.folder).pop("documents", None)  # parsed JSON may be large
        self._related: dict[tuple[int, ...], np.ndarray] = {}

    def related(self, samples: Sequence[SampleStats]) -> np.ndarray:
        key = tuple(map(id, samples))
        if key not in self._related:
            self._related[key] = related_pairs(samples)
        return self._related[key]


def is_data(name: str | Path) -> bool:
    path = Path(name).expanduser()
    return path.is_dir() or (path.suffix.lower() == ".zip" and path.is_file())


_scans: list[dict[tuple, FolderScan]] = []


@contextmanager
def scanning_once() -> Iterator[None]:
    """Within it, a folder is read once, however many splits and configs ask for it."""
    _scans.append(_scans[-1] if _scans else {})
    try:
        yield
    finally:
        _scans.pop()


def scan_folder(root: Path, mask_suffix: str, images: str, exif: str) -> FolderScan:
    scans = _scans[-1] if _scans else {}
    key = root.resolve(), mask_suffix, images, exif
    if key not in scans:
        scans[key] = FolderScan(root, mask_suffix, images, exif)
    return scans[key]
