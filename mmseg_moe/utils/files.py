"""Reading users' text files, writing files in one step, and holding a folder against other runs."""

import hashlib
import os
import re
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from .errors import InputError


def read_text(path: str | Path) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def file_digest(path: str | Path, algorithm: str = "sha256") -> str:
    digest = hashlib.new(algorithm, usedforsecurity=False)
    with open(path, "rb") as stream:
        while block := stream.read(2**20):
            digest.update(block)
    return digest.hexdigest()


@contextmanager
def reporting_unwritable(path: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Could not write {path}: {error.strerror or error}") from error


@contextmanager
def atomic_path(path: str | Path) -> Iterator[Path]:
    """Yield a place beside ``path``, whose file takes over only once it is all on disk."""
    path = Path(path)
    partial = path.with_name(f".{path.stem[:40]}.{uuid.uuid4().hex[:8]}.partial{path.suffix}")
    try:
        with reporting_unwritable(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield partial
            with partial.open("rb+") as stream:
                os.fsync(stream.fileno())
            partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def atomic_write(path: str | Path) -> Iterator[BinaryIO]:
    """For files that are ours alone: a run's checkpoints, and the cache."""
    with atomic_path(path) as partial, partial.open("wb") as stream:
        yield stream


def remove_partial_files(folder: str | Path) -> None:
    for path in Path(folder).glob(".*.partial*"):
        if re.fullmatch(r"\..*\.[0-9a-f]{8}\.partial(\.\w+)?", path.name):
            path.unlink()


_held: set[Path] = set()


def _lock(file: BinaryIO) -> None:
    """Unlike ``flock``, these locks do not live on in forked loaders."""
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


@contextmanager
def locked(folder: str | Path) -> Iterator[None]:
    """Hold a folder against other runs, until the block or the process ends."""
    path = Path(folder).resolve() / ".mmseg-moe.lock"
    if path in _held:
        yield
        return
    with reporting_unwritable(folder):
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("ab")
    with file:
        try:
            _lock(file)
        except (BlockingIOError, PermissionError) as error:
            raise InputError(
                f"Cannot start: {folder} is in use by another run. Choose another --work-dir."
            ) from error
        except OSError:
            pass  # many clusters' file systems have no locks
        _held.add(path)
        try:
            yield
        finally:
            _held.remove(path)
