"""The scale at which a model sees the images, from their sizes and those of the labelled things."""

from dataclasses import dataclass, replace

import numpy as np

from mmseg_moe.datasets.bands import common_kind
from mmseg_moe.datasets.class_mapping import ClassMap
from mmseg_moe.datasets.index import DatasetIndex
from mmseg_moe.datasets.io.places import place_of
from mmseg_moe.datasets.transforms.resize import ResizeRule

from .model_specs import ModelSpec

# In pixels at the model's scale. A thing's width is twice its area over its outline.
WANTED_WIDTH = 8.0
ERASED_WIDTH = 2.5
# The side of a square of the same area.
SMALLEST_SIDE = 224
MIN_SIDE = 392
MAX_SIDE = 672
TILE_SIDE = 256
WINDOW = 560


@dataclass(frozen=True)
class Scale:
    """One of ``area`` and ``factor`` is set, as in ``FitScale``.

    Attributes:
        native: The side of a square as large as the median image.
        min_share: The share of this scale's pixels that a short budget must leave.
        thin: The width of thin objects, as a share of the image's side.
    """

    area: int | None
    factor: float | None
    multiple: int
    native: float
    min_share: float = 1
    reason: str = ""
    thin: float = 1

    @property
    def step(self) -> dict:
        rule = {"area": self.area} if self.area else {"factor": self.factor}
        return {"type": "FitScale", **rule, "multiple": self.multiple}

    @property
    def pixels(self) -> float:
        """Of the median image, once scaled."""
        return self.area or (self.native * (self.factor or 1)) ** 2

    @property
    def window(self) -> int | None:
        return None if self.area else WINDOW

    def size_for(self, height: int, width: int) -> tuple[int, int]:
        factor = (self.factor, self.factor) if self.factor else None
        rule = ResizeRule(area=self.area, factor=factor, multiple=self.multiple)
        return rule.size_for(height, width)

    def shrunk(self, share: float, purpose: str) -> "Scale":
        """Return one with this share of the pixels."""
        if share >= 1:
            return self
        area = self.area and int(round(self.area * share, -3))
        factor = self.factor and round(self.factor * share**0.5, 3)
        reason = f"{self.reason}; less than that, to {purpose}"
        return replace(self, area=area, factor=factor, reason=reason)

    def reduced(self, share: float) -> "Scale":
        """As far as a short budget may."""
        return self.shrunk(max(share, self.min_share), "fit the time")


def median_size(index: DatasetIndex) -> tuple[int, ...]:
    sizes = sorted((stats.size for stats in index.splits["train"]), key=np.prod)
    return sizes[len(sizes) // 2]


def _relative_widths(index: DatasetIndex, class_map: ClassMap) -> tuple[np.ndarray, np.ndarray]:
    """Each class's usual width: as a share of its image's side, and in pixels."""
    train = index.splits["train"]
    pixels, outlines = class_map.areas_and_outlines(train)
    sides = np.sqrt([np.prod(f.size) for f in train])
    widths = np.where(outlines > 0, 2 * pixels / np.maximum(outlines, 1), np.nan)
    seen = np.isfinite(widths).sum(0) >= min(2, len(train))
    if not seen.any():
        return np.ones(1), np.array([np.median(sides)])
    return np.nanmedian(widths[:, seen] / sides[:, None], 0), np.nanmedian(widths[:, seen], 0)


def choose_scale(index: DatasetIndex, class_map: ClassMap, spec: ModelSpec) -> Scale:
    sizes = [item.size for item in index.splits["train"]]
    native = float(np.median(np.sqrt(np.prod(sizes, 1))))
    relative, widths = _relative_widths(index, class_map)
    thin = float(np.quantile(relative, 0.25, method="lower"))
    largest = spec.enlargement * native
    if spec.foundation:
        largest = max(largest, SMALLEST_SIDE)
    side = min(float(np.clip(WANTED_WIDTH / thin, MIN_SIDE, MAX_SIDE)), largest)
    things = f"thin objects are about {thin * native:.0f} px wide"

    # One rare speck among many classes must not decide it.
    finest = float(np.quantile(relative, 0.1, method="lower"))
    if finest * MAX_SIDE < ERASED_WIDTH and native > 1.3 * MAX_SIDE and spec.scale != "photos":
        width = float(np.quantile(widths, 0.1, method="lower"))
        factor = round(float(np.clip(WANTED_WIDTH / width, MAX_SIDE / native, 1)), 2)
        reason = f"in windows, because shrinking would erase objects {width:.0f} px wide"
        return Scale(None, factor, spec.multiple, native, 1, reason)
    tiles = len(set(sizes)) == 1 and sizes[0][0] == sizes[0][1] <= TILE_SIDE
    measured = common_kind(index) not in (None, (1, "8-bit")) and len(set(sizes)) == 1
    seems_tiled = tiles or measured or place_of(index.samples[0].sample.image)
    if spec.scale == "tiles" or (seems_tiled and not spec.scale):
        reason = f"by one factor, as for tiles of a larger scene; {things}"
        return Scale(None, round(side / native, 3), spec.multiple, native, 1, reason)
    min_share = min(1, max(SMALLEST_SIDE * 1.4, ERASED_WIDTH / finest) ** 2 / side**2)
    area = int(round(side**2, -2)) or 100
    reason = f"to one area, whatever their size; {things}"
    return Scale(area, None, spec.multiple, native, min_share, reason, thin)
