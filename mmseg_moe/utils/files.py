"""Reading users' text files, and the one rule for writing files.

A file is replaced only if we wrote it, from the same source, and nobody has changed it since.
The file itself shows that, by a stamp that holds a digest of its source and one of its own bytes.
"""

import getpass
import hashlib
import mmap
import os
import re
import sys
import tempfile
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import BinaryIO, NamedTuple

from .errors import InputError

_BLANK = b"0" * 16
_STAMP = re.compile(rb"mmseg-moe:([0-9a-f]{16}):([0-9a-f]{16})")


def read_text(path: str | Path) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def file_digest(path: str | Path) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as stream:
        while block := stream.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def text_digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()


def cache_folder(name: str) -> Path:
    """A folder for what can be made again: in the user's cache, or else a temporary one."""
    with suppress(OSError, RuntimeError):
        cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        (folder := Path(cache, "mmseg-moe", name)).mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    user = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
    (private := Path(tempfile.gettempdir(), f"mmseg-moe-{user}")).mkdir(0o700, exist_ok=True)
    if isinstance(user, int) and private.lstat().st_uid != user:
        raise InputError(f"{private} is another user's. Set XDG_CACHE_HOME to a writable folder.")
    (private / name).mkdir(exist_ok=True)
    return private / name


@contextmanager
def atomic_path(path: str | Path) -> Iterator[Path]:
    """Yield a place beside ``path``, whose file takes over only once it is all on disk."""
    path = Path(path)
    partial = path.with_name(f".{path.stem[:40]}.{uuid.uuid4().hex[:8]}.partial{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        with partial.open("rb+") as stream:
            os.fsync(stream.fileno())
        partial.replace(path)
    except OSError as error:
        raise InputError(f"Could not write {path}: {error.strerror or error}") from error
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


class Output:
    """A file that we mean to write. Its content must hold ``stamp``, to be replaceable later.

    Args:
        source: Any text that identifies what it is made from. Without one, it replaces nothing.
    """

    def __init__(self, path: str | Path, source: str | None = None) -> None:
        self.path = Path(path)
        self._source = None if source is None else text_digest(source)[:16]
        self.stamp = f"mmseg-moe:{self._source or _BLANK.decode()}:{_BLANK.decode()}"

    @classmethod
    def beside(cls, path: Path, source: str) -> "Output":
        """``path``, or ``NAME.1.SUFFIX`` and so on where a user's file has that name."""
        names = (path.with_suffix(f".{n}{path.suffix}") if n else path for n in count())
        return next(out for name in names if not (out := cls(name, source)).objection())

    def objection(self) -> str | None:
        if not os.path.lexists(self.path):
            return None
        if self._source is None or self.path.is_symlink() or not self.path.is_file():
            return "exists"
        stamp = _read_stamp(self.path)
        if stamp is None:
            return "exists, and is not a result that mmseg-moe can replace"
        if stamp.edited:
            return "has been edited since mmseg-moe wrote it"
        return "is the result of another input" if stamp.source != self._source else None

    def require_free(self) -> "Output":
        if objection := self.objection():
            raise InputError(f"{self.path} {objection}. Remove it, or choose another --out.")
        return self

    @contextmanager
    def writing(self) -> Iterator[Path]:
        self.require_free()
        with atomic_path(self.path) as partial:
            yield partial
            if self._source and (stamp := _read_stamp(partial)):
                with partial.open("rb+") as stream:
                    stream.seek(stamp.place)
                    stream.write(stamp.sealed)
            self.require_free()  # writing may have taken long

    def write(self, content: str | bytes) -> Path:
        with self.writing() as partial:
            text = isinstance(content, str)
            partial.write_bytes(content.encode(errors="backslashreplace") if text else content)  # type: ignore[union-attr, arg-type]
        return self.path


class _Stamp(NamedTuple):
    """``sealed`` is what belongs at ``place``, given the file's other bytes."""

    source: str
    edited: bool
    place: int
    sealed: bytes


def _read_stamp(path: Path) -> _Stamp | None:
    if not path.stat().st_size:
        return None
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if not (match := _STAMP.search(content)):
            return None
        png = content[:4] == b"\x89PNG"  # its text chunk ends with the stamp, and then a CRC
        start, stop = match.start(2), match.end(2) + 4 * png
        with memoryview(content) as view:
            digest = hashlib.sha256(view[:start])
            digest.update(view[stop:])
        sealed = digest.hexdigest()[:16].encode()
        if png:
            chunk = content[content.rfind(b"tEXt", 0, start) : start] + sealed
            sealed += zlib.crc32(chunk).to_bytes(4, "big")
        return _Stamp(match[1].decode(), content[start:stop] != sealed, start, sealed)


def is_edited(path: Path) -> bool:
    stamp = _read_stamp(path)
    return stamp is not None and stamp.edited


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
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".mmseg-moe.lock").open("ab") as file:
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
