"""Reading the files of one data folder. ``index`` decides what becomes of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mmseg_moe.utils.errors import InputError

from .analysis.sample_stats import read_sample_stats
from .io.masks import Value
from .io.zip_files import unpacked
from .problems import raise_problems


@dataclass(frozen=True)
class DataOptions:
    """The flags for reading a data folder. docs/own-data.md explains each."""

    classes: Sequence[str] | None = None
    mask_values: Sequence[Sequence[Value]] | None = None
    void: Sequence[Value] = ()
    mask_suffix: str = ""
    images: str = ""
    exif: str = "auto"
    group_by: str = ""
    seed: int = 0
    empty: str = "ask"

    def dataset_settings(self) -> dict:
        """Return the arguments of a ``LabelledFolder`` that reads the data in this way."""
        keys = ("mask_suffix", "images", "exif", "group_by", "seed")
        stated = [key for key in keys if getattr(self, key) != getattr(DataOptions, key)]
        return {key: getattr(self, key) for key in (*stated, "empty")}


class FolderScan:
    """The labelled images of a folder or a zip. Its faults are in ``problems``, and not raised."""

    def __init__(self, root: str | Path, options: DataOptions) -> None:
        # Whoever imports us for a head alone needs none of the readers.
        from .formats.all_formats import ExportFolder, read_all_formats

        self.root = Path(root).expanduser()
        self.options = options
        if not is_data(root):
            raise InputError(
                f"Not found: {root}. Name the data's folder, in a config by --data-root."
            )
        files = self.root if self.root.is_dir() else unpacked(self.root)
        self.folder = ExportFolder(files, options.mask_suffix, options.images)
        self.contents = read_all_formats(self.folder)
        self.samples, problems = read_sample_stats(self.contents.samples, options.exif)
        self.problems = self.contents.problems + problems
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
