"""Listing a folder, with nothing skipped in silence."""

import os
import unicodedata
from pathlib import Path
from typing import NamedTuple

from ..problems import DataProblem, note_about

# The second group cannot be read. It is listed so that such files are reported one by one.
IMAGE_SUFFIXES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm",
    ".pbm", ".pnm", ".gif", ".avif", ".jp2",
    ".heic", ".heif", ".jxl",
)  # fmt: skip
SIDECAR_SUFFIXES = (
    ".txt", ".json", ".xml", ".csv", ".yaml", ".yml", ".md", ".py", ".cache", ".names",
    ".tfw", ".pgw", ".jgw", ".j2w", ".wld", ".prj",
)  # fmt: skip
_CLUTTER = ("__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini", "work_dirs")


def normalize_path(name: str) -> str:
    """With forward slashes, and accents composed: macOS stores them apart."""
    return unicodedata.normalize("NFC", name.replace("\\", "/"))


class FileListing(NamedTuple):
    """Sorted paths. Hidden files, and what systems leave behind, are not among them."""

    images: list[str]
    others: list[str]
    problems: list[DataProblem]

    def notes(self) -> list[str]:
        unknown = [path for path in self.others if not path.lower().endswith(SIDECAR_SUFFIXES)]
        return note_about(unknown, "file(s) are of no kind that is read, and are left out")


def list_files(folder: str | Path) -> FileListing:
    found = FileListing([], [], [])

    def unlisted(error: OSError) -> None:
        cause = f"it cannot be listed ({error.strerror})"
        found.problems.append(DataProblem(error.filename, cause, "Make it readable, or move it"))

    for parent, folders, files in os.walk(folder, onerror=unlisted, followlinks=True):
        here = os.path.realpath(parent) + os.sep
        folders[:] = sorted(
            name
            for name in folders
            if not name.startswith(".")
            and name not in _CLUTTER
            and not here.startswith(os.path.realpath(os.path.join(parent, name)) + os.sep)  # a loop
        )
        for name in sorted(files):
            if not name.startswith(".") and name not in _CLUTTER:
                kind = found.images if name.lower().endswith(IMAGE_SUFFIXES) else found.others
                kind.append(os.path.join(parent, name))
    return found
