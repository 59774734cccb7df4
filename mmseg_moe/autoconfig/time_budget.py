"""Sharing a number of minutes among the backbone, the steps and validation."""

import math
from typing import NamedTuple

import numpy as np

from mmseg_moe.datasets.index import Description
from mmseg_moe.engine.loader_defaults import default_workers
from mmseg_moe.engine.loops.device_crops import memory_for_images
from mmseg_moe.utils.machine import available_cores

from .batch_size import BatchShape
from .scale import Scale
from .speed import Speed

USABLE = 0.9  # the rest is slack, for a machine whose speed varies
START_SECONDS, SURVEY_SECONDS_PER_MEGAPIXEL = 18, 0.012  # importing, planning, saving, the report
STORE_SHARE, EXTRA_VIEWS_SHARE, VALIDATION_SHARE = 0.4, 0.22, 0.15
VALIDATIONS, MIN_VALIDATED = 3, 8
MAX_VIEWS, MAX_EPOCHS, MIN_STEPS = 8, 600, 20
LOOP_SECONDS = 0.012  # for each step: hooks, the scheduler and cutting crops
READ_SECONDS_PER_MEGAPIXEL = 0.025
# On a GPU: starting CUDA, recording the graph, and saving a large tuned model.
GPU_START_SECONDS = 25
GPU_LOOP_SECONDS = 0.001  # Python works while the GPU does
GPU_PYTHON_SECONDS = 0.008  # but it limits a small model
GPU_SECONDS_PER_VALIDATION = 90  # a pause to validate and save must not come more often
GPU_MAX_EPOCHS = 400
GPU_MAX_ZOOM = 1.5


class TimeBudget(NamedTuple):
    """The time allows ``possible`` steps, and ``validated`` validation images."""

    steps: int
    possible: float
    views: int
    validated: int
    reason: str
    validations: int = VALIDATIONS


def _megapixels(facts: list) -> float:
    return float(np.mean([np.prod(item.size) for item in facts])) / 1e6


def usable_seconds(data: Description, minutes: float, on_gpu: bool = False) -> float:
    fixed = START_SECONDS + SURVEY_SECONDS_PER_MEGAPIXEL * len(data.facts) * _megapixels(data.facts)
    if on_gpu:
        fixed += GPU_START_SECONDS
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
    return max(MIN_STEPS, int(float(f"{max(steps, 1):.2g}")))


def _steps(seconds: float, step: float, useful_pixels: float, batch: BatchShape) -> tuple[int, str]:
    """As many as there is time for, or as see ``useful_pixels``; and which of the two it was."""
    enough = max(1000, useful_pixels / batch.pixels)
    if enough < seconds / step:
        return _rounded(enough), "more would only memorise so few images"
    return _rounded(seconds / step), f"{1000 * step:.0f} ms each here"


def allocate_time(
    data: Description,
    scale: Scale,
    speed: Speed,
    seconds: float,
    *,
    batch: BatchShape,
    stored: bool,
    processes: int,
    images: int,
) -> TimeBudget:
    """For a CPU. ``images`` is the number trained on."""
    val, classes = data.splits["val"], len(data.classes)
    reading = READ_SECONDS_PER_MEGAPIXEL * _megapixels(data.splits["train"])
    val_pixels = float(np.mean([np.prod(scale.size_for(*item.size)) for item in val]))
    scoring = (READ_SECONDS_PER_MEGAPIXEL + 0.02 + 0.002 * classes) * _megapixels(val)
    passes = 1 + 0.12 * (VALIDATIONS - 1) if stored else VALIDATIONS
    each = (passes * speed.predicting(val_pixels) + VALIDATIONS * scoring) / processes
    validated = min(
        len(val),
        max(int(VALIDATION_SHARE * seconds / each), MIN_VALIDATED * (each < 0.05 * seconds), 1),
    )
    left = max(seconds - validated * each, 0.3 * seconds)

    views, step = 0, speed.step + LOOP_SECONDS
    if stored:
        view_pixels = min(scale.pixels, (scale.window or math.inf) ** 2)
        cost = _view_seconds(data, speed, view_pixels, processes)
        cover = images * math.ceil(scale.pixels / view_pixels)
        views = max(min(cover, int(STORE_SHARE * seconds / cost)), 1)
        views = max(views, cover * min(MAX_VIEWS, int(EXTRA_VIEWS_SHARE * seconds / cost / cover)))
        left = max(left - views * cost, 0.2 * seconds)
    else:
        step += batch.size * (reading + 0.004)
    steps, reason = _steps(left, step, MAX_EPOCHS * images * scale.pixels / processes, batch)
    return TimeBudget(steps, left / step, views, validated, reason)


def allocate_gpu_time(
    data: Description,
    scale: Scale,
    speed: Speed,
    seconds: float,
    *,
    batch: BatchShape,
    processes: int,
    images: int,
) -> TimeBudget:
    val = data.splits["val"]
    reading = READ_SECONDS_PER_MEGAPIXEL * _megapixels(data.splits["train"])
    step = max(speed.step + GPU_LOOP_SECONDS, GPU_PYTHON_SECONDS)
    bytes_per_pixel = 4 if data.kind is None else 4 * data.kind[0] + 1
    held_pixels = min(1e6 * _megapixels(data.splits["train"]), GPU_MAX_ZOOM**2 * scale.pixels)
    if images * held_pixels * bytes_per_pixel <= memory_for_images():
        seconds -= images * reading / min(available_cores(), 4)
    else:
        step = max(step, batch.size * (reading + 0.008) / max(default_workers(training=True), 1))
    pixels = GPU_MAX_EPOCHS * images * scale.pixels / processes
    training = step * _steps(seconds, step, pixels, batch)[0]
    validations = int(np.clip(training // GPU_SECONDS_PER_VALIDATION, 1, VALIDATIONS))

    val_pixels = float(np.mean([np.prod(scale.size_for(*item.size)) for item in val]))
    scoring = speed.predicting(val_pixels) + 0.01 + READ_SECONDS_PER_MEGAPIXEL * _megapixels(val)
    each = validations * scoring / processes
    validated = min(len(val), max(int(VALIDATION_SHARE * seconds / each), MIN_VALIDATED))
    left = max(seconds - validated * each, 1)
    steps, reason = _steps(left, step, pixels, batch)
    return TimeBudget(steps, left / step, 0, validated, reason, validations)
