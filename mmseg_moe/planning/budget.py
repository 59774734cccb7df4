"""Sharing a number of minutes among the backbone, the steps and validation."""

import math
from typing import NamedTuple

import numpy as np

from .batches import Batch
from .description import Description
from .scale import Scale
from .speed import Speed

USABLE = 0.9  # the rest is slack, for a machine whose speed varies
START_SECONDS, SURVEY_SECONDS_PER_MEGAPIXEL = 18, 0.012  # importing, planning, saving, the report
STORE_SHARE, EXTRA_VIEWS_SHARE, VALIDATION_SHARE = 0.4, 0.22, 0.15
VALIDATIONS, LEAST_VALIDATED = 3, 8
MOST_VIEWS, MOST_EPOCHS, LEAST_STEPS = 8, 600, 20
LOOP_SECONDS = 0.012  # for each step: hooks, the scheduler and cutting crops
READ_SECONDS_PER_MEGAPIXEL = 0.025


class Budget(NamedTuple):
    """The time allows ``possible`` steps, and ``validated`` validation images."""

    steps: int
    possible: float
    views: int
    validated: int
    reason: str


def _megapixels(facts: list) -> float:
    return float(np.mean([np.prod(item.size) for item in facts])) / 1e6


def usable_seconds(data: Description, minutes: float) -> float:
    fixed = START_SECONDS + SURVEY_SECONDS_PER_MEGAPIXEL * len(data.facts) * _megapixels(data.facts)
    return max(USABLE * 60 * minutes - fixed, 20 * minutes)


def _view_seconds(data: Description, speed: Speed, pixels: float, processes: int) -> float:
    reading = READ_SECONDS_PER_MEGAPIXEL * _megapixels(data.splits["train"])
    return (speed.storing(1.05 * pixels) + reading) / processes


def fit_scale(
    data: Description, scale: Scale, speed: Speed, seconds: float, processes: int
) -> Scale:
    """Smaller, where the backbone could not otherwise see every image once."""
    for share in np.linspace(1, 0.1, 19):
        cost = len(data.splits["train"]) * _view_seconds(
            data, speed, share * scale.pixels, processes
        )
        if cost <= 0.98 * STORE_SHARE * seconds:  # the area will be rounded
            break
    return scale.reduced(float(share))


def _rounded(steps: float) -> int:
    return max(LEAST_STEPS, int(float(f"{max(steps, 1):.2g}")))


def share_out(
    data: Description,
    scale: Scale,
    speed: Speed,
    seconds: float,
    *,
    batch: Batch,
    stored: bool,
    readers: int,
    processes: int,
    images: int,
) -> Budget:
    """``images`` is the number trained on, and ``readers`` the loader's worker processes."""
    val, classes = data.splits["val"], len(data.classes)
    reading = READ_SECONDS_PER_MEGAPIXEL * _megapixels(data.splits["train"])
    val_pixels = float(np.mean([np.prod(scale.size_for(*item.size)) for item in val]))
    scoring = (READ_SECONDS_PER_MEGAPIXEL + 0.02 + 0.002 * classes) * _megapixels(val)
    passes = 1 + 0.12 * (VALIDATIONS - 1) if stored else VALIDATIONS
    each = (passes * speed.predicting(val_pixels) + VALIDATIONS * scoring) / processes
    validated = min(
        len(val),
        max(int(VALIDATION_SHARE * seconds / each), LEAST_VALIDATED * (each < 0.05 * seconds), 1),
    )
    left = max(seconds - validated * each, 0.3 * seconds)

    views, step = 0, speed.step + LOOP_SECONDS
    if stored:
        view_pixels = min(scale.pixels, (scale.window or math.inf) ** 2)
        cost = _view_seconds(data, speed, view_pixels, processes)
        cover = images * math.ceil(scale.pixels / view_pixels)
        views = max(min(cover, int(STORE_SHARE * seconds / cost)), 1)
        views = max(views, cover * min(MOST_VIEWS, int(EXTRA_VIEWS_SHARE * seconds / cost / cover)))
        left = max(left - views * cost, 0.2 * seconds)
    else:
        loading = batch.size * (reading + 0.004)
        step = max(step, loading / readers) if readers else step + loading
    enough = max(1000, MOST_EPOCHS * images * scale.pixels / (batch.pixels * processes))
    reason = (
        "more would only memorise so few images"
        if enough < left / step
        else f"{1000 * step:.0f} ms each here"
    )
    return Budget(_rounded(min(left / step, enough)), left / step, views, validated, reason)
