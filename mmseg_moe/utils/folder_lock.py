"""Keeping two runs out of one folder."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from .errors import InputError
from .files import reporting_unwritable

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
    """Hold a work directory against other runs, until the block or the process ends."""
    folder = Path(folder).resolve()
    if folder in _held:
        yield
        return
    with reporting_unwritable(folder):
        folder.mkdir(parents=True, exist_ok=True)
        file = (folder / ".mmseg-moe.lock").open("ab")
    with file:
        try:
            _lock(file)
        except (BlockingIOError, PermissionError) as error:
            raise InputError(
                f"Cannot start: {folder} is in use by another run. Choose another --work-dir."
            ) from error
        except OSError:
            pass  # many clusters' file systems have no locks
        _held.add(folder)
        try:
            yield
        finally:
            _held.remove(folder)
