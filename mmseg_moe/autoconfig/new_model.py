"""Choosing how to train a new model, from the data, the machine and the time."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache
from mmengine.device import get_device

from mmseg_moe.checkpoint.locate import PUBLISHED_NAME
from mmseg_moe.datasets.bands import band_scaling
from mmseg_moe.datasets.class_mapping import ClassMap
from mmseg_moe.datasets.index import DatasetIndex
from mmseg_moe.layers.vision_transformer import PATCH
from mmseg_moe.models.backbones.dinov2 import ARCHS, PINNED
from mmseg_moe.ops.sliding_windows import windows_of
from mmseg_moe.utils import InputError

from .batch_size import WANTED_STEPS, BatchShape, batch_choices
from .builder import TrainingSetup
from .model_config import model_config, optimizer_changes, set_class_weights
from .model_specs import ModelSpec, spec_named
from .scale import MAX_SIDE, WANTED_WIDTH, Scale, choose_scale, median_size
from .speed import Speed, measure_speed
from .time_budget import TimeBudget, Workload, fit_to_time, has_time_for, predict_seconds

SHARP_WIDTH = 2 * PATCH  # of thin objects, in pixels
MIN_ENLARGEMENT = 1.25
MIN_AREA_FOR_BASE = 0.7
# DINOv2-B's time, and that of a step on its wider features, relative to DINOv2-S's.
BASE_COST = 3.2
BASE_STEP_COST = 1.25
FPS_MARGIN = 0.85
USUAL_DETAIL = 0.2
SMALLEST_AREA = 112**2
# Shares of the usual area, and of the cells that are looked at closely, from the best model down.
FASTER_DINOV2 = ((1, USUAL_DETAIL), (0.7, USUAL_DETAIL), (0.7, 0.1), (0.7, 0), (0.5, 0), (0.35, 0))
FASTER_RESNET = tuple((0.7**step, 1) for step in range(9))


class Upgrade(NamedTuple):
    """``seconds_without`` is the time to predict an image without it."""

    name: str
    spec: ModelSpec
    scale: Scale
    seconds_without: float


def _sharper_scales(scale: Scale) -> Iterator[Scale]:
    """From the sharpest down. None goes beyond the images' own size."""
    side = min(scale.native, MAX_SIDE, SHARP_WIDTH / scale.thin)
    while scale.area and side >= MIN_ENLARGEMENT * scale.pixels**0.5:
        yield replace(scale, area=int(round(side**2, -2)))
        side /= 1.1


def _scales_for_base(scale: Scale) -> Iterator[Scale]:
    """It is worth a somewhat smaller scale, as long as thin objects stay wide enough."""
    for share in (1, 0.85, MIN_AREA_FOR_BASE):
        if share == 1 or scale.thin * (share * scale.pixels) ** 0.5 >= WANTED_WIDTH:
            yield scale.reduced(share)


def _as_for_base(speed: Speed) -> Speed:
    speed = speed._replace(frozen=BASE_COST * speed.frozen, predict=BASE_COST * speed.predict)
    return speed._replace(step=BASE_STEP_COST * speed.step, width=ARCHS["base"]["width"])


def can_download_base() -> bool:
    """Ask without downloading. A machine that is offline may have only DINOv2-S in its cache."""
    repository, revision = PINNED["base"].split("@")
    if try_to_load_from_cache(repository, PUBLISHED_NAME, revision=revision):
        return True
    try:
        get_hf_file_metadata(hf_hub_url(repository, PUBLISHED_NAME, revision=revision))
    except Exception:  # each release of the client has another HTTP library's errors
        return False
    return True


def _speed_at(model: dict, scale: Scale) -> tuple[BatchShape, Speed]:
    batches = batch_choices(scale, stores_features=True, tunes=False)
    batch = batches[len(batches) // 2]
    return batch, measure_speed(model, batch.size, batch.crop)


def _is_fast_enough(
    work: Workload, scale: Scale, speed: Speed, fps: float | None, detail: float = USUAL_DETAIL
) -> bool:
    return not fps or predict_seconds(work, scale, speed, detail) <= FPS_MARGIN / fps


def fit_to_fps(
    work: Workload, class_map: ClassMap, spec: ModelSpec, configure: Callable, fps: float
) -> tuple[ModelSpec, Scale]:
    """Return the best model that will predict this fast, or else the fastest.

    A DINOv2 loses less by routing than by a smaller image, and less by either than a ResNet does.
    """
    specs = [spec, *(replace(spec_named(name), scale=spec.scale) for name in spec.faster)]
    for candidate in specs:
        usual = choose_scale(work.index, class_map, candidate)
        speed = _speed_at(configure(candidate), usual)[1]
        for share, detail in FASTER_DINOV2 if candidate.foundation else FASTER_RESNET:
            scale = usual.shrunk(max(share, SMALLEST_AREA / usual.pixels), "reach --fps")
            if _is_fast_enough(work, scale, speed, fps, detail):
                return replace(candidate, may_grow=candidate.may_grow and share == 1), scale
    return replace(candidate, may_grow=False), scale


def use_spare_time(
    work: Workload, spec: ModelSpec, model: dict, scale: Scale, minutes: float, fps: float | None
) -> Upgrade | None:
    """The first that leaves the head enough steps. Each makes prediction about 3 times as slow."""
    batch, speed = _speed_at(model, scale)
    seconds = predict_seconds(work, scale, speed)

    def fits(scale: Scale, speed: Speed) -> bool:
        is_fast_enough = _is_fast_enough(work, scale, speed, fps)
        return is_fast_enough and has_time_for(work, scale, batch, speed, minutes)

    for sharper in _sharper_scales(scale):
        if fits(sharper, speed):
            return Upgrade("sharper images", spec, sharper, seconds)
    for smaller in _scales_for_base(scale):
        if fits(smaller, _as_for_base(speed)):
            upgrade = Upgrade("DINOv2-B", spec_named("dinov2-base"), smaller, seconds)
            return upgrade if can_download_base() else None
    return None


DEFAULT_MINUTES = 10.0
TUNING_MINUTES = 120  # on a CPU, a shorter run does better with the backbone frozen
WEIGHT_POWER = 0.2
MAX_WEIGHT = 4.0
SPARSE_SHARE = 0.02


def class_weights(pixels: np.ndarray, power: float = WEIGHT_POWER) -> list[float]:
    ratios = np.median(pixels[pixels > 0]) / np.maximum(pixels, 1)
    return np.minimum(ratios**power, MAX_WEIGHT).round(2).tolist()


def weight_power(steps: float) -> float:
    """Rare classes are learnt last, so in few steps they need up to twice the help."""
    return WEIGHT_POWER * float(np.clip((WANTED_STEPS / steps) ** 0.5, 1, 2))


def _describe_backbone(work: Workload, budget: TimeBudget, tunes: bool) -> str:
    if tunes:
        cause = "there is a GPU" if get_device() == "cuda" else "the budget is long"
        return f"fine-tuned with the head, since {cause}"
    if not work.stores_features:
        return "trained with the head"
    return f"frozen; its features for {budget.views} views of the images are computed once"


def _describe_folds(work: Workload, budget: TimeBudget) -> dict[str, str]:
    if not work.index.folds:
        return {}
    if not budget.cross_validation:
        return {"Score": "by four heads, each blind to one fold; the model is their mean"}
    text = f"by {budget.cross_validation['runs']} more runs, each without a part of the images"
    if budget.cross_validation["length"] < 1:
        text += "; they are shorter, so it will be too low"
    return {"Score": text}


def _describe_prediction(budget: TimeBudget, upgrade: Upgrade | None) -> str:
    text = f"predicting an image will take about {budget.predict_seconds:.2g} s here, or less"
    if upgrade:
        text += (
            f". There is time for {upgrade.name}; --backbone dinov2-small does without, and "
            f"takes {upgrade.seconds_without:.2g} s"
        )
    return text


def setup_new_model(
    index: DatasetIndex,
    class_map: ClassMap,
    spec: ModelSpec,
    minutes: float,
    *,
    scaling: dict | None = None,
    extra_images: int = 0,
    extra_pixels: np.ndarray | int = 0,
    can_score: bool = True,
    fps: float | None = None,
) -> TrainingSetup:
    """Time the model on this machine, and choose its scale, batch and length.

    Args:
        scaling: A ``ScaleBands`` step. By default it comes from the data.
        extra_images: How many will be trained on beside the index's. They change neither the
            backbone nor the scale, so that two rounds of labelling can be compared.
        extra_pixels: Theirs, by class, where they are known.
        can_score: False if the starting weights have seen every image, so that cross-validation
            would only take time.
    """
    pixels = class_map.pixels(index.splits["train"]) + extra_pixels
    if not pixels.any():
        raise InputError(f"Every pixel of the training labels in {index.root} is ignored")
    scaling = scaling or band_scaling(index)
    bands = len(scaling["ranges"]) if scaling else None
    classes = len(class_map.classes)
    images = len(index.splits["train"])
    may_tune = get_device() == "cuda" or minutes >= TUNING_MINUTES

    def configure(spec: ModelSpec) -> dict:
        tunes = spec.foundation and may_tune
        return model_config(spec, classes, bands, tunes=tunes, in_folds=bool(index.folds))

    scale = choose_scale(index, class_map, spec)
    if fps:
        work = Workload(index, classes, images, stores_features=False)
        spec, scale = fit_to_fps(work, class_map, spec, configure, fps)
    tunes = spec.foundation and may_tune
    stores_features = spec.foundation and not tunes
    model = configure(spec)
    has_fold_experts = stores_features and model["decode_head"]["type"] == "FoldExpertsHead"

    cross_validates = bool(index.folds) and can_score and not has_fold_experts
    work = Workload(index, classes, images, stores_features, cross_validates)
    upgrade = None
    if spec.may_grow and stores_features:
        upgrade = use_spare_time(work, spec, model, scale, minutes, fps)
    if upgrade:
        scale = upgrade.scale
        model = configure(upgrade.spec)
    batches = batch_choices(scale, stores_features=stores_features, tunes=tunes)
    scale, batch, budget = fit_to_time(work, model, scale, batches, minutes, extra_images)

    weights = class_weights(pixels, weight_power(budget.possible))
    set_class_weights(model, weights)
    balance = f"class weights of {min(weights):g} to {max(weights):g}, by rarity; "
    is_sparse = 1 - pixels.max() / pixels.sum() < SPARSE_SHARE
    if is_sparse:
        batch = batch._replace(on_object=max(batch.on_object, 0.5))
    balance += f"{batch.on_object:.0%} of the {batch.crop}² crops are placed on a random class"
    if is_sparse:
        balance += ", since labels are sparse"
    if scale.window:
        longest = max(max(scale.size_for(*stats.size)) for stats in index.splits["train"])
        windows = windows_of(min(scale.window, longest), scale.multiple)
        model["test_cfg"] = {**model.get("test_cfg", {}), **windows}
    optimizer = optimizer_changes(model, tunes)
    zoom = 1.5
    if stores_features:
        zoom = 1.3 if budget.views >= 2 * (images + extra_images) else 1.1

    height, width = median_size(index)
    new_height, new_width = scale.size_for(height, width)
    return TrainingSetup(
        base=spec.base,
        model={"_delete_": True, **model},
        scale=scale,
        batch=batch,
        budget=budget,
        stores_features=stores_features,
        ratio_range=(round(1 / zoom, 2), zoom),
        band_scaling=scaling,
        test_steps=[scale.step],
        reasons={
            "Scale": f"{width}×{height} is resized to {new_width}×{new_height}: {scale.reason}",
            "Backbone": _describe_backbone(work, budget, tunes),
            "Balance": balance,
            "Budget": budget.describe(minutes),
            **(_describe_folds(work, budget) if can_score or has_fold_experts else {}),
            "Speed": _describe_prediction(budget, upgrade),
        },
        overrides={"optim_wrapper": optimizer} if optimizer else {},
        search={"fps": fps} if fps else {},
        knows_scale=bool(spec.scale),
        validates_on_views=work.validates_on_views(scale),
    )
