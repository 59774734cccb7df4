"""Choosing the scale for an image that is unlike the training images in size."""

import copy
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mmseg_moe.datasets.io.places import place_of
from mmseg_moe.datasets.io.raster import Raster, require_within_limits
from mmseg_moe.ops.sliding_windows import SlidingWindows

from .familiarity import Familiarity, Look
from .prediction import Prepared
from .preprocessing import Preprocessing
from .settings import set_scale

MUCH_LARGER = 3.5  # in area
SAME_PIXEL_SIZE = 1.25
CLEARLY_NEARER = 0.9
NOTES = {
    "tiles": "keep their scale, as scenes made of tiles. --scale photos would shrink them",
    "photos": "are shrunk whole, as photos. --scale tiles would keep their scale",
}


class Scaling(NamedTuple):
    input: Preprocessing
    windows: SlidingWindows
    note: str = ""


def _as(scale: str, config: dict, known: Familiarity) -> Scaling:
    parts = copy.deepcopy(config)
    test_cfg = parts["model"].setdefault("test_cfg", {})
    set_scale(parts["model"], parts["test_pipeline"], scale, known.size)
    note = f"are far larger than the training images, and {NOTES[scale]}"
    return Scaling(Preprocessing.from_parts(parts), SlidingWindows.from_test_cfg(test_cfg), note)


def _by_pixel_size(raster: Raster, tiles: Scaling, size: float, trained: float) -> Scaling:
    ratio = size / trained
    if 1 / SAME_PIXEL_SIZE < ratio < SAME_PIXEL_SIZE:
        return tiles._replace(note="")
    rule = tiles.input.sizings[-1]
    rule = replace(rule, factor=tuple(ratio * np.array(rule.factor)))  # type: ignore[arg-type]
    pixels = math.prod(rule.size_for(*raster.pixels.shape[:2]))
    require_within_limits(f"{raster.name}, brought from {size:.2g} m to {trained:.2g} m", pixels)
    note = f"have pixels of {size:.2g} m, and are resampled to the model's {trained:.2g} m"
    return Scaling(replace(tiles.input, sizings=(rule,)), tiles.windows, note)


def may_be_rescaled(known: Familiarity | None, path: str, size: Sequence[int]) -> bool:
    """Whether ``choose_scaling`` may depart from the model's own pipeline, for this image."""
    if known is None:
        return False
    place = known.pixel_sizes and place_of(path)
    if place and place.pixel_size:
        low, high = known.pixel_sizes
        return not low / SAME_PIXEL_SIZE < place.pixel_size < high * SAME_PIXEL_SIZE
    return known.may_be_either and math.prod(size) >= MUCH_LARGER * math.prod(known.size)


def choose_scaling(
    raster: Raster,
    usual: Scaling,
    config: dict,
    known: Familiarity | None,
    look: Callable[[Prepared], Look],
) -> Scaling:
    """A pixel size settles it. Where the training data left it open, the image's look does."""
    if known is None or [rule.smooth for rule in usual.input.sizings] != [True]:  # one FitScale
        return usual
    place = known.pixel_sizes and os.path.isfile(raster.name) and place_of(raster.name)
    if place and place.pixel_size:
        trained = float(np.clip(place.pixel_size, known.pixel_sizes[0], known.pixel_sizes[-1]))
        return _by_pixel_size(raster, _as("tiles", config, known), place.pixel_size, trained)
    height, width = raster.pixels.shape[:2]
    tall, wide = known.size
    if height * width < MUCH_LARGER * tall * wide:
        return usual
    scalings = {scale: _as(scale, config, known) for scale in NOTES}
    planned, other = ("photos", "tiles") if usual.input.sizings[0].area else ("tiles", "photos")
    has_same_frame = tall != wide and math.isclose(height / width, tall / wide, rel_tol=0.05)
    if has_same_frame or not known.may_be_either:
        return scalings[planned]
    top, left = max(0, (height - tall) // 2), max(0, (width - wide) // 2)
    crop = replace(raster, pixels=raster.pixels[top : top + tall, left : left + wide], missing=None)
    views = {"tiles": crop, "photos": raster}

    def distance(scale: str) -> float:
        pixels = scalings[scale].input.prepare(views[scale])
        return known.distance(look(Prepared(views[scale], pixels, usual.windows)))

    is_other = distance(other) < CLEARLY_NEARER * distance(planned)
    return scalings[other if is_other else planned]
