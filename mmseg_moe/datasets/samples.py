"""An image with its label, whatever the format, and reading the two in line with each other."""

from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from .io.images import read_raster
from .io.masks import RawMask, Value
from .io.raster import Raster
from .io.tiff import is_tiff
from .problems import DataProblem


class Label(Protocol):
    @property
    def path(self) -> str: ...

    @property
    def part(self) -> str:
        """Which of the labels in that file it is."""

    def read(self, size: tuple[int, ...], exif: str) -> RawMask: ...

    def drawn_upright(self, size: tuple[int, ...], turn: int) -> bool | None: ...

    def is_prediction(self) -> bool: ...


class Sample(NamedTuple):
    """``name`` stays the same when the folder moves. ``split`` is the data's own, if it has one."""

    name: str
    image: str
    label: Label | None
    split: str | None = None


@dataclass
class FoundSamples:
    """What was found in a folder.

    Attributes:
        notes: What was left out or assumed, for the user to read.
        classes: The names that the data gives, in its order.
        values: Each class's value in the labels, where the data says.
        void: The values that it says to ignore.
        unlabelled: Images that have no label.
    """

    samples: list[Sample] = field(default_factory=list)
    problems: list[DataProblem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    format: str = "images and masks"
    classes: list[str] | None = None
    values: list[Value] | None = None
    void: list[Value] = field(default_factory=list)
    unlabelled: list[str] = field(default_factory=list)


def read_aligned(image: str, label: Label | None, exif: str = "auto") -> Raster:
    """The image upright, or else as its label was drawn."""
    return align(read_raster(image), label, exif)


def align(raster: Raster, label: Label | None, exif: str) -> Raster:
    if raster.orientation == 1 or exif == "ignore":
        return raster
    if label is None or exif == "apply":
        return raster.turned()
    turn = label.drawn_upright(raster.pixels.shape[:2], raster.orientation)
    if turn is None and not is_tiff(raster.name):  # every viewer turns a TIFF
        raise DataProblem(
            raster.name,
            "its EXIF tag turns or mirrors it, and the sizes do not show which way its mask was "
            "drawn",
            "Pass --exif apply if masks match the images as displayed, or --exif ignore if they "
            "match the stored pixels (in a config, exif='apply')",
        )
    return raster if turn is False else raster.turned()


def require_same_size(image: tuple[int, ...], mask: tuple[int, ...], mask_path: str) -> None:
    if image[:2] != mask[:2]:
        raise DataProblem(
            mask_path,
            f"it is {mask[1]}×{mask[0]} and its image is {image[1]}×{image[0]}",
            "Export both at one size",
        )
