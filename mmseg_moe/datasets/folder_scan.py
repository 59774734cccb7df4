"""Reading the files of one data folder. ``index`` decides what becomes of them."""

import shutil
import uuid
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath

from mmseg_moe.utils import InputError, first_line, track
from mmseg_moe.utils.cache import cache_folder, file_stamp, keep_in_cache, text_digest

from .analysis.sample_stats import SampleStats, read_sample_stats
from .io.masks import Value
from .problems import DataProblem, raise_problems

MAX_ENTRIES = 1_000_000
MAX_BYTES = 100 * 2**30
MAX_RATIO = 200
SMALL_BYTES = 2**28  # masks compress well, but not a whole data set


def _name(entry: zipfile.ZipInfo) -> str:
    """Many programs write UTF-8 names without the flag that says so."""
    name = entry.filename
    if not entry.flag_bits & 0x800:
        decoded = name.encode("cp437", "replace").decode("utf-8", "replace")
        name = name if "\ufffd" in decoded else decoded
    return name.replace("\\", "/")


def _require_safe(entries: list[zipfile.ZipInfo], path: Path) -> None:
    size = sum(entry.file_size for entry in entries)
    limit = min(MAX_BYTES, max(SMALL_BYTES, MAX_RATIO * path.stat().st_size))
    if len(entries) > MAX_ENTRIES or size > limit:
        raise InputError(
            f"{path} unpacks to {len(entries)} files and {size / 2**30:.1f} GiB. The limit is "
            f"{MAX_ENTRIES} files, {MAX_BYTES >> 30} GiB and {MAX_RATIO} times the zip's size. "
            "If you trust it, unpack it yourself."
        )
    names = set()
    for entry in entries:
        parts = PureWindowsPath(_name(entry))
        link = entry.external_attr >> 28 == 0xA
        if parts.anchor or ".." in parts.parts or link:
            raise InputError(f"{path} has an entry that points outside it: {entry.filename!r}")
        if _name(entry) in names:
            raise InputError(f"{path} has two entries named {entry.filename!r}")
        names.add(_name(entry))


def _write_entry(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, target: Path) -> None:
    """Other processes may be reading the folder, or unpacking the same file."""
    partial = target.with_name(f".{uuid.uuid4().hex}")
    target.parent.mkdir(parents=True, exist_ok=True)
    with archive.open(entry) as source, partial.open("wb") as stream:
        shutil.copyfileobj(source, stream)
    partial.replace(target)


def _is_whole(path: Path, entry: zipfile.ZipInfo) -> bool:
    return path.is_file() and path.stat().st_size == entry.file_size


def _unpack_missing(path: Path, folder: Path) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            entries = [entry for entry in archive.infolist() if not _name(entry).endswith("/")]
            _require_safe(entries, path)
            missing = [entry for entry in entries if not _is_whole(folder / _name(entry), entry)]
            size = sum(entry.file_size for entry in missing)
            folder.mkdir(parents=True, exist_ok=True)
            if size > shutil.disk_usage(folder).free:
                raise InputError(
                    f"{path} needs {size / 2**30:.1f} GiB in {folder.parent}, which lacks the room"
                )
            for entry in track(missing, "Unpacking", len(missing)):
                _write_entry(archive, entry, folder / _name(entry))
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError) as error:
        raise InputError(f"{path} cannot be unpacked: {first_line(error)}") from error


def unpacked(path: Path) -> Path:
    path = path.resolve()
    folder = cache_folder("zips") / f"{path.stem[:40]}-{text_digest(file_stamp(str(path)))[:12]}"
    keep_in_cache(folder, lambda: _unpack_missing(path, folder))
    return folder


READING = ("mask_suffix", "masks", "images", "exif", "group_by", "seed")


@dataclass(frozen=True)
class DataOptions:
    """The flags for reading a data folder. docs/own-data.md explains each."""

    classes: Sequence[str] | None = None
    mask_values: Sequence[Sequence[Value]] | None = None
    void: Sequence[Value] = ()
    mask_suffix: str = ""
    masks: str = ""
    images: str = ""
    exif: str = "auto"
    group_by: str = ""
    seed: int = 0
    empty: str = "ask"

    def dataset_settings(self) -> dict:
        """Return the arguments of a ``LabelledFolder`` that reads the data in this way."""
        stated = [key for key in READING if getattr(self, key) != getattr(DataOptions, key)]
        return {key: getattr(self, key) for key in (*stated, "empty")}


def _turned_against_the_evidence(samples: Sequence[SampleStats]) -> list[DataProblem]:
    """Sizes show that a tool ignores quarter turns, but cannot show it of other turns."""
    if not any(stats.is_as_stored for stats in samples):
        return []
    drawn = [s for s in samples if s.mask and s.mask.names is not None and not s.is_as_stored]
    unsure = [s for s in drawn if s.orientation > 1 and (s.orientation < 5 or len({*s.size}) == 1)]
    cause = "its EXIF tag turns it, and other images were labelled with no regard to theirs"
    remedy = "Pass --exif ignore if labels match the stored pixels, or else --exif apply"
    return [DataProblem(stats.sample.image, cause, remedy) for stats in unsure]


class FolderScan:
    """The labelled images of a folder or a zip. Its faults are in ``problems``, and not raised."""

    def __init__(self, root: str | Path, options: DataOptions) -> None:
        # Whoever imports us for a head alone needs none of the readers.
        from .formats.all_formats import ExportFolder, read_all_formats

        self.root = Path(root).expanduser()
        if not is_data(root):
            raise InputError(
                f"Not found: {root}. Name the data's folder, in a config by --data-root."
            )
        files = self.root if self.root.is_dir() else unpacked(self.root)
        self.folder = ExportFolder(files, options.mask_suffix, options.images, options.masks)
        self.options = replace(options, masks=self.folder.mask_folder)
        self.contents = read_all_formats(self.folder)
        self.samples, problems = read_sample_stats(self.contents.samples, options.exif)
        self.problems = self.contents.problems + problems
        if options.exif == "auto":
            self.problems += _turned_against_the_evidence(self.samples)
        self.notes = list(self.contents.notes)
        if not self.samples:
            raise_problems(self.problems)
        vars(self.folder).pop("documents", None)  # parsed JSON may be large

    @property
    def class_names(self) -> list[str]:
        """Every name that the data or the user gives to a class."""
        table = self.contents.class_list
        listed = table.names if table else []
        return [*listed, *self.contents.shape_names, *(self.options.classes or ())]


def is_data(name: str | Path) -> bool:
    """Whether this is a folder or a zip, and so not a config."""
    path = Path(name).expanduser()
    return path.is_dir() or (path.suffix.lower() == ".zip" and path.is_file())
