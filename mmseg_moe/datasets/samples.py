"""An image with its label, whatever the format, and reading the two in line with each other."""

from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from .io.images import read_raster
from .io.masks import Author, RawMask, Value
from .io.raster import Raster
from .io.tiff import is_tiff
from .problems import DataProblem


class Label(Protocol):
    """A mask file, or one image's shapes."""

    @property
    def path(self) -> str: ...

    @property
    def cache_key(self) -> tuple:
        """All that its pixels depend on, other than the bytes of the file at ``path``."""

    @property
    def is_empty(self) -> bool:
        """Whether it has no shapes, which may mean a clean image or an unfinished one."""

    def read(self, size: tuple[int, ...], exif: str) -> RawMask: ...

    def drawn_upright(self, size: tuple[int, ...], orientation: int) -> bool | None: ...

    def author(self) -> Author: ...


class Sample(NamedTuple):
    """An image's path and its label.

    Attributes:
        name: It stays the same when the folder moves.
        split: The data's own split, if it has one.
    """

    name: str
    image: str
    label: Label | None
    split: str | None = None


@dataclass
class ClassList:
    """The classes of mask files, as the data declares them.

    Attributes:
        values: Each name's value in the masks, if the data gives it. A name may have several.
        colours: Each name's colour, where a table gives both a number and a colour.
        ignored_values: The values that the data says to ignore.
    """

    names: list[str]
    values: list[Value] | None = None
    colours: list[Value] | None = None
    ignored_values: list[Value] = field(default_factory=list)

    def entries(self) -> list[tuple[Value, str]]:
        """Each value, or else each position in the list, with its name."""
        return list(zip(self.values or range(len(self.names)), self.names, strict=True))


@dataclass
class FoundSamples:
    """What a format's reader found, or all readers together.

    Attributes:
        class_list: The classes of its mask files.
        shape_names: The names of its shapes, in the format's own order.
        orphans: For each label whose image is not there, the problem that it would be.
        left_out: For label files that are not used, why. A reason continues "These files ...".
        notes: What was assumed, for the user to read.
    """

    format: str = "images and masks"
    samples: list[Sample] = field(default_factory=list)
    class_list: ClassList | None = None
    shape_names: list[str] = field(default_factory=list)
    orphans: list[DataProblem] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    problems: list[DataProblem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def read_aligned(image: str, label: Label | None, exif: str = "auto") -> Raster:
    """The image upright, or else as its label was drawn."""
    return align(read_raster(image), label, exif)


def align(raster: Raster, label: Label | None, exif: str) -> Raster:
    if raster.orientation == 1 or exif == "ignore":
        return raster
    if label is None or exif == "apply":
        return raster.turned()
    drawn_upright = label.drawn_upright(raster.pixels.shape[:2], raster.orientation)
    if drawn_upright is None and not is_tiff(raster.name):  # every viewer rotates a TIFF
        raise DataProblem(
            raster.name,
            "its EXIF tag rotates or mirrors it, and the sizes do not show which way its mask was "
            "drawn",
            "Pass --exif apply if masks match the images as displayed, or --exif ignore if they "
            "match the stored pixels (in a config, exif='apply')",
        )
    return raster if drawn_upright is False else raster.turned()


def require_same_size(image: tuple[int, ...], mask: tuple[int, ...], mask_path: str) -> None:
    if image[:2] != mask[:2]:
        raise DataProblem(
            mask_path,
            f"it is {mask[1]}×{mask[0]} and its image is {image[1]}×{image[0]}",
            "Export both at one size",
        )
