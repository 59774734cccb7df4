"""Predicting a large input in overlapping windows."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from .banded_logits import BandedLogits


class SlidingWindows(NamedTuple):
    """Attributes:
    above: Inputs of more pixels than this take windows.
    blend: Fade each window out across its overlap. MMSeg's plain mean leaves seams.
    """

    above: float
    crop: tuple[int, int]
    stride: tuple[int, int]
    blend: bool

    @classmethod
    def from_test_cfg(cls, test_cfg: Mapping) -> "SlidingWindows":
        def pair(value: int | tuple[int, int]) -> tuple[int, int]:
            return (value, value) if isinstance(value, int) else (value[0], value[1])

        slides = test_cfg.get("mode") == "slide"
        crop = pair(test_cfg.get("crop_size") or 1024)
        stride = pair(test_cfg.get("stride") or (crop[0] - crop[0] // 8, crop[1] - crop[1] // 8))
        above = 0 if slides else test_cfg.get("slide_above", 2048 * 2048)
        return cls(above, crop, stride, test_cfg.get("blend", not slides))

    def starts(self, length: int, axis: int) -> list[int]:
        crop = self.crop[axis]
        stride = self.stride[axis]
        if stride > crop and length > crop:
            raise ValueError(f"A stride of {stride} leaves gaps between windows of {crop}")
        return [*range(0, length - crop, stride), max(length - crop, 0)]

    def weights(self, length: int, axis: int) -> Tensor:
        """Along one side of a window."""
        places = torch.arange(length) + 0.5
        ramp = max(self.crop[axis] - self.stride[axis], 1) if self.blend else 0.5
        return (torch.minimum(places, length - places) / ramp).clamp(max=1)

    def rows(
        self, run: Callable[[slice, slice], BandedLogits], height: int, width: int, classes: int
    ) -> BandedLogits:
        """Each window is run when first needed, and dropped once passed."""
        if height * width <= self.above:
            return run(slice(0, height), slice(0, width))
        tall = min(self.crop[0], height)
        wide = min(self.crop[1], width)
        tops = self.starts(height, 0)
        columns = [slice(x, x + wide) for x in self.starts(width, 1)]
        down = self.weights(tall, 0)
        across = self.weights(wide, 1)
        live: dict[int, list[BandedLogits]] = {}
        features: list[Tensor] = []

        def read(start: int, stop: int) -> Tensor:
            needed = [top for top in tops if top < stop and top + tall > start]
            for top in set(live).difference(needed):
                del live[top]
            total = shares = None
            for top in needed:
                if top not in live:
                    live[top] = [run(slice(top, top + tall), span) for span in columns]
                    features.extend(x for window in live[top] for x in window.features)
                first = max(start, top)
                last = min(stop, top + tall)
                for span, window in zip(columns, live[top], strict=True):
                    band = window.read(first - top, last - top)
                    if total is None or shares is None:
                        total = band.new_zeros(stop - start, width, classes)
                        shares = band.new_zeros(stop - start, width, 1)
                    weight = down[first - top : last - top, None] * across
                    weight = weight[..., None].to(band.device)
                    total[first - start : last - start, span].addcmul_(band, weight)
                    shares[first - start : last - start, span] += weight
            assert total is not None and shares is not None
            return total.div_(shares)

        return BandedLogits(height, width, classes, read, features=features)


def windows_of(side: int, multiple: int) -> dict:
    """Return the ``test_cfg`` of a model to which any larger input would be unfamiliar."""
    stride = min(side, max(1, round(0.8 * side / multiple)) * multiple)
    return dict(slide_above=round(1.5 * side**2), crop_size=(side, side), stride=(stride, stride))
