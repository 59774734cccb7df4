"""The scale at which a model sees the images, from their sizes and those of the labelled things."""

from dataclasses import dataclass, replace

import numpy as np

from mmseg_moe.datasets.index import Description
from mmseg_moe.datasets.io.tiff import geotiff_tags
from mmseg_moe.datasets.transforms.resize import ResizeRule

from .model_specs import Family

# In pixels at the model's scale. A thing's width is twice its area over its outline.
WANTED_WIDTH, ERASED_WIDTH = 8.0, 2.5
# The side of a square of the same area.
SMALLEST_SIDE, MIN_SIDE, MAX_SIDE = 224, 392, 672
TILE_SIDE, WINDOW = 256, 560


@dataclass(frozen=True)
class Scale:
    """One of ``area`` and ``factor`` is set, as in ``FitScale``.

    Attributes:
        native: The side of a square as large as the median image.
        least: The share of this scale's pixels that a short budget must leave.
    """

    area: int | None
    factor: float | None
    multiple: int
    native: float
    least: float
    reason: str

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
        return ResizeRule(area=self.area, factor=factor, multiple=self.multiple).size_for(
            height, width
        )

    def reduced(self, share: float) -> "Scale":
        share = max(share, self.least)
        if share >= 1 or not self.area:
            return self
        reason = f"{self.reason}; less than that, to fit the time"
        return replace(self, area=int(round(self.area * share, -3)), reason=reason)


def _relative_widths(data: Description) -> tuple[np.ndarray, np.ndarray]:
    """Each class's usual width: as a share of its image's side, and in pixels."""
    train = data.splits["train"]
    (pixels, outlines), sides = data.by_class(train), np.sqrt([np.prod(f.size) for f in train])
    widths = np.where(outlines > 0, 2 * pixels / np.maximum(outlines, 1), np.nan)
    seen = np.isfinite(widths).sum(0) >= min(2, len(train))
    if not seen.any():
        return np.ones(1), np.array([np.median(sides)])
    return np.nanmedian(widths[:, seen] / sides[:, None], 0), np.nanmedian(widths[:, seen], 0)


def choose_scale(data: Description, family: Family) -> Scale:
    sizes = [item.size for item in data.splits["train"]]
    native, (relative, widths) = (
        float(np.median(np.sqrt(np.prod(sizes, 1)))),
        _relative_widths(data),
    )
    thin = float(np.quantile(relative, 0.25, method="lower"))
    largest = max(family.enlargement * native, SMALLEST_SIDE * family.foundation)
    side = min(float(np.clip(WANTED_WIDTH / thin, MIN_SIDE, MAX_SIDE)), largest)
    things = f"the thinner things are {thin * native:.0f} px wide in a usual image"

    # One rare speck among many classes must not decide it.
    finest = float(np.quantile(relative, 0.1, method="lower"))
    if finest * MAX_SIDE < ERASED_WIDTH and native > 1.3 * MAX_SIDE:
        width = float(np.quantile(widths, 0.1, method="lower"))
        factor = round(float(np.clip(WANTED_WIDTH / width, MAX_SIDE / native, 1)), 2)
        reason = f"in windows, because shrinking would erase things {width:.0f} px wide"
        return Scale(None, factor, family.multiple, native, 1, reason)
    tiles = len(set(sizes)) == 1 and sizes[0][0] == sizes[0][1] <= TILE_SIDE
    measured = data.kind not in (None, (1, "8-bit")) and len(set(sizes)) == 1
    if tiles or measured or geotiff_tags(data.facts[0].sample.image):
        reason = f"by one factor, as for tiles of a larger scene; {things}"
        return Scale(None, round(side / native, 3), family.multiple, native, 1, reason)
    least = min(1, max(SMALLEST_SIDE * 1.4, ERASED_WIDTH / finest) ** 2 / side**2)
    return Scale(
        int(round(side**2, -2)) or 100,
        None,
        family.multiple,
        native,
        least,
        f"whole, whatever their size; {things}",
    )
