"""Fetching a published archive, and reading its files."""

import hashlib
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from mmseg_moe.utils.console import say_notes
from mmseg_moe.utils.download import download
from mmseg_moe.utils.errors import InputError, first_line

MAX_FILE_BYTES = 2**26  # no file of these data sets comes near it
MAX_FILES = 200_000


class Archive(NamedTuple):
    url: str
    sha1: str

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


def _sha1(path: Path) -> str:
    digest = hashlib.sha1(usedforsecurity=False)
    with path.open("rb") as stream:
        for block in iter(lambda: stream.read(2**20), b""):
            digest.update(block)
    return digest.hexdigest()


def fetch(archive: Archive, folder: Path) -> Path:
    """The archive in ``folder``, which is downloaded if it is not there.

    A download must have the published checksum. Mirrors repack their files, so one that the user
    brings need not.
    """
    path = folder / archive.name
    if path.is_file():
        if _sha1(path) != archive.sha1:
            say_notes([f"{path} is not the published archive, so only its contents are checked"])
        return path
    unverified = path.with_name(f"{path.name}.unverified")
    if not unverified.exists():
        download(archive.url, unverified)
    if _sha1(unverified) != archive.sha1:
        unverified.unlink()
        raise InputError(
            f"What came from {archive.url} does not have the published checksum. Try again, or put "
            f"{archive.name} from a mirror in {folder}."
        )
    return unverified.replace(path)


def _entries(path: Path) -> Iterator[tuple[str, bytes]]:
    """Links are not files, and are passed over."""
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as zipped:
            for entry in zipped.infolist():
                if not entry.is_dir():
                    with zipped.open(entry) as source:
                        yield entry.filename, source.read(MAX_FILE_BYTES + 1)
    else:
        with tarfile.open(path, "r|*") as tar:
            for member in tar:
                content = tar.extractfile(member) if member.isfile() else None
                if content:
                    yield member.name, content.read(MAX_FILE_BYTES + 1)


def read_files(path: Path, folder_name: str) -> Iterator[tuple[str, bytes]]:
    """Each file below the folder of that name in the archive, with its path from there."""
    try:
        for count, (name, content) in enumerate(_entries(path)):
            place = PureWindowsPath(name)
            if place.anchor or ".." in place.parts or ":" in name:
                raise InputError(f"{path} has an entry that points outside it: {name!r}")
            if count >= MAX_FILES or len(content) > MAX_FILE_BYTES:
                raise InputError(f"{path} holds more than this data set does, at {name!r}")
            if folder_name in place.parts[:-1]:
                yield "/".join(place.parts[place.parts.index(folder_name) + 1 :]), content
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, OSError) as error:
        raise InputError(
            f"{path} cannot be unpacked ({first_line(error)}). Remove it to download it again."
        ) from error
