"""Sharing a number of minutes among the backbone, the steps and validation."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from mmengine.device import get_device
from mmengine.dist import get_world_size

from mmseg_moe.datasets.analysis.groups import FOLDS
from mmseg_moe.datasets.analysis.sample_stats import SampleStats
from mmseg_moe.datasets.bands import common_kind
from mmseg_moe.datasets.index import DatasetIndex
from mmseg_moe.engine.hooks.detail import SEARCHED_IMAGES
from mmseg_moe.engine.loader_defaults import default_workers
from mmseg_moe.engine.loops.device_crops import memory_for_images
from mmseg_moe.utils import available_cores

from .batch_size import WANTED_STEPS, BatchShape, largest_in_time
from .scale import Scale
from .speed import Speed, measure_speed

USABLE = 0.88  # the rest is for `FamiliarityHook`, and for a machine whose speed varies
START_SECONDS = 18  # importing, planning, saving and the report
RUN_SECONDS = 2  # building one more model and its loader
SCAN_SECONDS_PER_MEGAPIXEL = 0.012
STORE_SHARE = 0.4
EXTRA_VIEWS_SHARE = 0.22
VALIDATION_SHARE = 0.15
VALIDATIONS = 3
MIN_VALIDATED = 8
# What a larger backbone or scale must leave time for.
ENOUGH_VALIDATED = 50
ENOUGH_STEPS = 1000
MAX_VIEWS = 8
MAX_EPOCHS = 600
MIN_STEPS = 20
LOOP_SECONDS = 0.012  # for each step: hooks, the scheduler and cutting crops
READ_SECONDS_PER_MEGAPIXEL = 0.025
THRESHOLD_SECONDS_PER_MEGAPIXEL = 0.6  # for the report's operating points
# On a GPU: starting CUDA, recording the graph, and saving a large tuned model.
GPU_START_SECONDS = 25
GPU_LOOP_SECONDS = 0.001  # Python works while the GPU does
GPU_PYTHON_SECONDS = 0.008  # but it limits a small model
GPU_SECONDS_PER_VALIDATION = 90  # a pause to validate and save must not come more often
GPU_MAX_EPOCHS = 400
GPU_MAX_ZOOM = 1.5


@dataclass(frozen=True)
class Workload:
    """What there is to do.

    Attributes:
        images: How many are trained on.
        stores_features: See ``TrainingSetup``.
        cross_validates: Whether the score takes further runs: see ``CrossValidationLoop``.
    """

    index: DatasetIndex
    classes: int
    images: int
    stores_features: bool
    cross_validates: bool = False

    @property
    def val(self) -> list[SampleStats]:
        """One image stands in where there is no validation, to keep the estimates simple."""
        return self.index.scored or self.index.samples[:1]

    def validates_on_views(self, scale: Scale) -> bool:
        """Whether each image's first stored view can be just what validation sees."""
        if not (self.index.folds and self.stores_features) or self.cross_validates:
            return False
        longest = max(max(scale.size_for(*stats.size)) for stats in self.index.splits["train"])
        return longest <= (scale.window or math.inf)

    @property
    def megapixels(self) -> float:
        return _megapixels(self.index.splits["train"])


class TimeBudget(NamedTuple):
    """How the time is spent.

    Attributes:
        possible: How many steps there is time for.
        views: How many augmented images have their features stored.
        validated: How many images each validation scores.
        cross_validation: The settings of a ``CrossValidationLoop``, if there is one.
        predict_seconds: What the model will take for one image.
    """

    steps: int
    possible: float
    views: int
    validated: int
    reason: str
    validations: int = VALIDATIONS
    cross_validation: dict | None = None
    predict_seconds: float = 0

    def describe(self, minutes: float) -> str:
        return f"{minutes:.3g} min gives {self.steps} steps: {self.reason}"


def _megapixels(samples: list[SampleStats]) -> float:
    return float(np.mean([np.prod(stats.size) for stats in samples])) / 1e6


def _usable_seconds(work: Workload, minutes: float) -> float:
    samples = work.index.samples
    fixed = START_SECONDS + SCAN_SECONDS_PER_MEGAPIXEL * len(samples) * _megapixels(samples)
    if get_device() == "cuda":
        fixed += GPU_START_SECONDS
    return max(USABLE * 60 * minutes - fixed, 20 * minutes)


def _view_seconds(work: Workload, speed: Speed, pixels: float) -> float:
    reading = READ_SECONDS_PER_MEGAPIXEL * work.megapixels
    return (speed.storing(1.05 * pixels) + reading) / get_world_size()


def _reduce_scale(work: Workload, scale: Scale, speed: Speed, seconds: float) -> Scale:
    """Smaller, where the backbone could not otherwise see every image once."""
    for share in np.linspace(1, 0.1, 19):
        cost = work.images * _view_seconds(work, speed, share * scale.pixels)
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


def _mean_val_pixels(work: Workload, scale: Scale) -> float:
    return float(np.mean([np.prod(scale.size_for(*stats.size)) for stats in work.val]))


def _validation_seconds(work: Workload, scale: Scale, speed: Speed, validations: int) -> float:
    """For one image, over all validations."""
    pixels = _mean_val_pixels(work, scale)
    scoring = (READ_SECONDS_PER_MEGAPIXEL + 0.03 + 0.002 * work.classes) * _megapixels(work.val)
    if not work.stores_features:
        passes = validations
    elif work.validates_on_views(scale):
        passes = 0
    else:
        passes = 1
    predicting = passes * speed.predicting(pixels)
    predicting += (validations - passes) * speed.predicting_again(pixels)
    thresholds = THRESHOLD_SECONDS_PER_MEGAPIXEL * min(pixels / 1e6, _megapixels(work.val))
    return (predicting + validations * scoring + thresholds) / get_world_size()


def _allocate_validation(
    work: Workload, scale: Scale, speed: Speed, seconds: float
) -> tuple[int, int, float]:
    """How many validations there are, how many images each scores, and their seconds."""
    validations = 1 if work.cross_validates else VALIDATIONS
    share = VALIDATION_SHARE
    each = _validation_seconds(work, scale, speed, validations)
    once = _validation_seconds(work, scale, speed, 1)
    # Scoring every image matters more than choosing among checkpoints.
    is_worth_more = work.index.folds or len(work.val) * once <= 2 * share * seconds
    if len(work.val) * each > share * seconds and is_worth_more:
        validations = 1
        each = once
        share *= 2
    min_validated = MIN_VALIDATED if each < 0.05 * seconds else 1
    validated = min(len(work.val), max(int(share * seconds / each), min_validated))
    return validations, validated, validated * each + _search_seconds(work, scale, speed, validated)


def _search_seconds(work: Workload, scale: Scale, speed: Speed, validated: int) -> float:
    """For ``DetailSearchHook``: a few shares on some images, and one on all."""
    pixels = _mean_val_pixels(work, scale)
    trying = 1.5 * min(validated, SEARCHED_IMAGES) * speed.routed(pixels, 1)
    seconds = trying + 0.6 * validated * speed.predicting(pixels)
    return seconds / get_world_size() if speed.width else 0


def _with_cross_validation(work: Workload, budget: TimeBudget, run_steps: float) -> TimeBudget:
    """Take its steps from the budget. ``run_steps`` is the cost of starting one more run.

    When time is short, two runs of half the length are nearer the truth than four of a quarter.
    """
    if not work.cross_validates:
        return budget
    runs = FOLDS if budget.possible >= 3 * budget.steps + FOLDS * run_steps else 2
    available = max(budget.possible - runs * run_steps, budget.possible / 2)
    steps = min(budget.steps, _rounded(available / 2))
    length = float(np.clip(round((available - steps) / (runs * steps), 2), 0.5, 1))
    reason = budget.reason
    if steps < budget.steps:
        reason += ", and cross-validation takes half of the time"
    budget = budget._replace(steps=steps, possible=available / 2, reason=reason)
    return budget._replace(validations=1, cross_validation={"runs": runs, "length": length})


def allocate_cpu_time(
    work: Workload, scale: Scale, batch: BatchShape, speed: Speed, seconds: float
) -> TimeBudget:
    validations, validated, validating = _allocate_validation(work, scale, speed, seconds)
    left = max(seconds - validating, 0.3 * seconds)
    useful_pixels = MAX_EPOCHS * work.images * scale.pixels / get_world_size()

    views = 0
    step = speed.step + LOOP_SECONDS
    if work.stores_features:
        view_pixels = min(scale.pixels, (scale.window or math.inf) ** 2)
        cost = _view_seconds(work, speed, view_pixels)
        one_pass = work.images * math.ceil(scale.pixels / view_pixels)
        spare = left - min(WANTED_STEPS, _steps(left, step, useful_pixels, batch)[0]) * step
        for_views = np.clip(spare, EXTRA_VIEWS_SHARE * seconds, STORE_SHARE * seconds)
        passes = min(MAX_VIEWS, int(for_views / cost / one_pass))
        affordable = min(one_pass, int(STORE_SHARE * seconds / cost))
        # Every image is seen, even if that takes longer than the budget.
        views = max(work.images, affordable, one_pass * passes)
        left = max(left - views * cost, 0.2 * seconds)
    else:
        step += batch.size * (READ_SECONDS_PER_MEGAPIXEL * work.megapixels + 0.004)
    steps, reason = _steps(left, step, useful_pixels, batch)
    if work.stores_features and views * cost > 0.8 * seconds:
        reason += f"; seeing every image once takes {views * cost / 60:.1f} min besides"
    budget = TimeBudget(steps, left / step, views, validated, reason, validations)
    return _with_cross_validation(work, budget, RUN_SECONDS / step)


def allocate_gpu_time(
    work: Workload, scale: Scale, batch: BatchShape, speed: Speed, seconds: float
) -> TimeBudget:
    processes = get_world_size()
    reading = READ_SECONDS_PER_MEGAPIXEL * work.megapixels
    step = max(speed.step + GPU_LOOP_SECONDS, GPU_PYTHON_SECONDS)
    kind = common_kind(work.index)
    bytes_per_pixel = 4 if kind is None else 4 * kind[0] + 1
    held_pixels = min(1e6 * work.megapixels, GPU_MAX_ZOOM**2 * scale.pixels)
    if work.images * held_pixels * bytes_per_pixel <= memory_for_images():
        seconds -= work.images * reading / min(available_cores(), 4)
    else:
        step = max(step, batch.size * (reading + 0.008) / max(default_workers(training=True), 1))
    pixels = GPU_MAX_EPOCHS * work.images * scale.pixels / processes
    training = step * _steps(seconds, step, pixels, batch)[0]
    validations = int(np.clip(training // GPU_SECONDS_PER_VALIDATION, 1, VALIDATIONS))

    predicting = speed.predicting(_mean_val_pixels(work, scale))
    scoring = predicting + 0.01 + READ_SECONDS_PER_MEGAPIXEL * _megapixels(work.val)
    each = validations * scoring / processes
    validated = min(len(work.val), max(int(VALIDATION_SHARE * seconds / each), MIN_VALIDATED))
    left = max(seconds - validated * each - _search_seconds(work, scale, speed, validated), 1)
    steps, reason = _steps(left, step, pixels, batch)
    budget = TimeBudget(steps, left / step, 0, validated, reason, validations)
    return _with_cross_validation(work, budget, GPU_START_SECONDS / step)


def predict_seconds(work: Workload, scale: Scale, speed: Speed, detail: float = 1) -> float:
    """Estimate the Python call's time for one image, from reading it to its labels."""
    pixels = min(scale.pixels, (scale.window or math.inf) ** 2)
    around = (READ_SECONDS_PER_MEGAPIXEL + 0.001 * work.classes) * work.megapixels
    return speed.routed(pixels, detail) * scale.pixels / pixels + around


def has_time_for(
    work: Workload, scale: Scale, batch: BatchShape, speed: Speed, minutes: float
) -> bool:
    """Whether a CPU can store every image's features, take enough steps, and score enough."""
    seconds = _usable_seconds(work, minutes)
    budget = allocate_cpu_time(work, scale, batch, speed, seconds)
    storing = work.images * _view_seconds(work, speed, scale.pixels)
    can_store = storing <= 0.95 * STORE_SHARE * seconds
    can_score = budget.validated >= min(len(work.val), ENOUGH_VALIDATED)
    return can_store and can_score and budget.possible >= ENOUGH_STEPS


def fit_to_time(
    work: Workload,
    model: dict,
    scale: Scale,
    batches: list[BatchShape],
    minutes: float,
    extra_images: int = 0,
) -> tuple[Scale, BatchShape, TimeBudget]:
    """Time ``model`` here, and choose among ``batches``, which start with the largest."""
    seconds = _usable_seconds(work, minutes)
    batch = batches[0]
    speed = measure_speed(model, batch.size, batch.crop)
    if work.stores_features and get_device() != "cuda":
        scale = _reduce_scale(work, scale, speed, seconds)
    work = replace(work, images=work.images + extra_images)
    if get_device() == "cuda":
        budget = allocate_gpu_time(work, scale, batch, speed, seconds)
    else:
        possible = allocate_cpu_time(work, scale, batch, speed, seconds).possible
        batch = largest_in_time(batches, possible)
        if batch != batches[0]:
            speed = speed._replace(step=measure_speed(model, batch.size, batch.crop).step)
        budget = allocate_cpu_time(work, scale, batch, speed, seconds)
    return scale, batch, budget._replace(predict_seconds=predict_seconds(work, scale, speed))
