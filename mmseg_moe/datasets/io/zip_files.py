"""A zip is unpacked once, into the cache."""

import shutil
import tempfile
import zipfile
import zlib
from pathlib import Path, PureWindowsPath

from mmseg_moe.utils.console import track
from mmseg_moe.utils.errors import InputError, first_line
from mmseg_moe.utils.files import cache_folder, text_digest

from ..analysis.sample_stats import file_stamp

MAX_ENTRIES = 1_000_000
MAX_BYTES = 100 * 2**30
MAX_RATIO, SMALL_BYTES = 200, 2**28  # masks compress well, but not a whole data set


def _name(entry: zipfile.ZipInfo) -> str:
    """Many programs write UTF-8 names without the flag that says so."""
    name = entry.filename
    if not entry.flag_bits & 0x800:
        decoded = name.encode("cp437", "replace").decode("utf-8", "replace")
        name = name if "\ufffd" in decoded else decoded
    return name.replace("\\", "/")


def _require_safe(entries: list[zipfile.ZipInfo], path: Path, place: Path) -> None:
    size = sum(entry.file_size for entry in entries)
    limit = min(MAX_BYTES, max(SMALL_BYTES, MAX_RATIO * path.stat().st_size))
    if len(entries) > MAX_ENTRIES or size > limit:
        raise InputError(
            f"{path} unpacks to {len(entries)} files and {size / 2**30:.1f} GiB. The limit is "
            f"{MAX_ENTRIES} files, {MAX_BYTES >> 30} GiB and {MAX_RATIO} times the zip's size. "
            "If you trust it, unpack it yourself."
        )
    if size > shutil.disk_usage(place).free:
        raise InputError(f"{path} needs {size / 2**30:.1f} GiB in {place}, which lacks the room")
    names = set()
    for entry in entries:
        parts, link = PureWindowsPath(_name(entry)), entry.external_attr >> 28 == 0xA
        if parts.anchor or ".." in parts.parts or link:
            raise InputError(f"{path} has an entry that points outside it: {entry.filename!r}")
        if _name(entry) in names:
            raise InputError(f"{path} has two entries named {entry.filename!r}")
        names.add(_name(entry))


def unpacked(path: Path) -> Path:
    cache = cache_folder("zips")
    folder = cache / f"{path.stem[:40]}-{text_digest(file_stamp(str(path.resolve())))[:12]}"
    if folder.is_dir():
        return folder
    try:
        with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory(dir=cache) as scratch:
            entries = [entry for entry in archive.infolist() if not _name(entry).endswith("/")]
            _require_safe(entries, path, cache)
            (content := Path(scratch, "content")).mkdir()
            for entry in track(entries, "Unpacking", len(entries)):
                (target := content / _name(entry)).parent.mkdir(parents=True, exist_ok=True)
                with archive.open(entry) as source, target.open("wb") as stream:
                    shutil.copyfileobj(source, stream)
            if not folder.is_dir():  # another process may have been quicker
                content.rename(folder)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError) as error:
        raise InputError(f"{path} cannot be unpacked: {first_line(error)}") from error
    return folder
