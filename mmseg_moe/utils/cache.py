"""The cache, for what can be made again. It may be deleted at any time."""

import getpass
import hashlib
import os
import pickle
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar

from .errors import InputError
from .machine import available_cores

T = TypeVar("T")
BATCH_SIZE = 64  # memory stays flat
MAX_THREADS = 8
_writers: dict[Path, Callable[[], None]] = {}


def text_digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()


def cache_folder(name: str) -> Path:
    """A folder for what can be made again: in the user's cache, or else a temporary one."""
    with suppress(OSError, RuntimeError):
        cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        folder = Path(cache, "mmseg-moe", name)
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    user = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
    private = Path(tempfile.gettempdir(), f"mmseg-moe-{user}")
    private.mkdir(0o700, exist_ok=True)
    if isinstance(user, int) and private.lstat().st_uid != user:
        raise InputError(f"{private} is another user's. Set XDG_CACHE_HOME to a writable folder.")
    (private / name).mkdir(exist_ok=True)
    return private / name


def file_stamp(path: str) -> tuple:
    """It changes whenever the file does."""
    try:
        stat = os.stat(path)
    except OSError:  # reading the file will report it
        return (path,)
    return path, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def keep_in_cache(folder: Path, write: Callable[[], None]) -> None:
    """Call ``write`` now, and again whenever a reader misses a file that was in ``folder``."""
    _writers[folder] = write
    write()


def restoring_cache(read: Callable[..., T]) -> Callable[..., T]:
    """For a function that reads the file at its first argument. See ``keep_in_cache``."""

    @wraps(read)
    def wrapper(path: str | Path, *args: Any) -> T:
        try:
            return read(path, *args)
        except InputError:
            write = next(filter(None, map(_writers.get, Path(path).parents)), None)
            if write is None:
                raise
        if not os.path.exists(path):
            time.sleep(1)  # for the deleting to end, which would fail on a file that came back
            write()
        return read(path, *args)

    return wrapper


def _open_results() -> sqlite3.Connection:
    table = "CREATE TABLE IF NOT EXISTS results (key TEXT PRIMARY KEY, value BLOB)"
    with suppress(sqlite3.Error):  # full, damaged or busy: work them out again
        results = sqlite3.connect(cache_folder("survey") / "pickles.sqlite", timeout=5)
        results.execute("PRAGMA synchronous=OFF")
        results.execute(table)
        return results
    return sqlite3.connect(":memory:").execute(table).connection


def cached_map(
    function: Callable[[T], Any], items: Sequence[T], key_of: Callable[[T], tuple]
) -> Iterator[Any]:
    """Like ``map``, on several threads, with results that are kept for later commands.

    Args:
        function: A result that is an exception is not kept.
        key_of: All that an item's result depends on.
    """
    threads = min(MAX_THREADS, available_cores())
    with closing(_open_results()) as results, ThreadPoolExecutor(threads) as pool:
        for start in range(0, len(items), BATCH_SIZE):
            batch = items[start : start + BATCH_SIZE]
            keys = [text_digest(key_of(item))[:32] for item in batch]
            known = {}
            with suppress(sqlite3.Error, pickle.UnpicklingError, EOFError):
                query = f"SELECT * FROM results WHERE key IN ({','.join('?' * len(keys))})"
                known = {key: pickle.loads(value) for key, value in results.execute(query, keys)}
            missing = {key: item for key, item in zip(keys, batch, strict=True) if key not in known}
            new = dict(zip(missing, pool.map(function, missing.values()), strict=True))
            kept = {key: row for key, row in new.items() if not isinstance(row, Exception)}
            rows = [(key, pickle.dumps(row)) for key, row in kept.items()]
            with suppress(sqlite3.Error), results:
                results.executemany("INSERT OR REPLACE INTO results VALUES (?, ?)", rows)
            known.update(new)
            yield from (known[key] for key in keys)
