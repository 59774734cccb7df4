"""The one rule for writing a user's files.

A file is replaced only if we wrote it, from the same source, and nobody has changed it since.
The file itself shows that, by a stamp that holds a digest of its source and one of its own bytes.
A manifest beside the files could not, since users copy single masks into their data, where a
model's own labels must still be told from corrected ones.
"""

import hashlib
import mmap
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import NamedTuple

from .cache import text_digest
from .errors import InputError
from .files import atomic_path

_BLANK = b"0" * 16
_STAMP = re.compile(rb"mmseg-moe:([0-9a-f]{16}):([0-9a-f]{16})")


class Output:
    """A file that we mean to write. Its content must hold ``stamp``, to be replaceable later.

    Args:
        source: Any text that identifies what it is made from. Without one, it replaces nothing.
        mark: Further text for the stamp to carry.
    """

    def __init__(self, path: str | Path, source: str | None = None, mark: str = "") -> None:
        self.path = Path(path).expanduser()
        self._source = None if source is None else text_digest(source)[:16]
        self.stamp = f"{mark}mmseg-moe:{self._source or _BLANK.decode()}:{_BLANK.decode()}"

    @classmethod
    def beside(cls, path: Path, source: str) -> "Output":
        """``path``, or ``NAME.1.SUFFIX`` and so on where a user's file has that name."""
        names = (path.with_suffix(f".{n}{path.suffix}") if n else path for n in count())
        outputs = (cls(name, source) for name in names)
        return next(output for output in outputs if not output.objection())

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
        objection = self.objection()
        if objection:
            raise InputError(f"{self.path} {objection}. Remove it, or choose another --out.")
        return self

    @contextmanager
    def writing(self) -> Iterator[Path]:
        self.require_free()
        with atomic_path(self.path) as partial:
            yield partial
            stamp = _read_stamp(partial) if self._source else None
            if stamp:
                with partial.open("rb+") as stream:
                    stream.seek(stamp.place)
                    stream.write(stamp.sealed)
            self.require_free()  # writing may have taken long

    def write(self, content: str | bytes) -> Path:
        if isinstance(content, str):
            content = content.encode(errors="backslashreplace")
        with self.writing() as partial:
            partial.write_bytes(content)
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
        match = _STAMP.search(content)
        if not match:
            return None
        png = content[:4] == b"\x89PNG"  # its text chunk ends with the stamp, and then a CRC
        start = match.start(2)
        stop = match.end(2) + (4 if png else 0)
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
