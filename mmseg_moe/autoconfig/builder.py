"""The plan for a data folder: each setting, and the reason for it."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from mmengine.device import get_device
from mmengine.dist import get_world_size

from mmseg_moe.datasets.index import Description
from mmseg_moe.layers.vision_transformer import PATCH
from mmseg_moe.utils.config import find_typed_dicts, read_config
from mmseg_moe.utils.errors import InputError

from .batch_size import WANTED_STEPS, BatchShape, choices, largest_in_time
from .model_specs import Family, default_family
from .scale import Scale, choose_scale
from .speed import measure_speed
from .time_budget import TimeBudget, allocate_gpu_time, allocate_time, fit_scale, usable_seconds

DEFAULT_MINUTES = 10.0
TUNING_MINUTES = 120  # on a CPU, a shorter run does better with the backbone frozen
WEIGHT_POWER, MAX_WEIGHT = 0.2, 4.0
SPARSE_SHARE = 0.02


@dataclass
class Recipe:
    """What a config sets over its base. The three lists are pipelines, less their loaders."""

    base: str
    reasons: dict[str, str] = field(default_factory=dict)
    settings: dict[str, dict] = field(default_factory=dict)
    train_steps: list[dict] = field(default_factory=list)
    test_steps: list[dict] = field(default_factory=list)
    loader: dict = field(default_factory=dict)
    validated: int | None = None


def merged(base: dict, changes: dict) -> dict:
    result = copy.deepcopy(base)
    for key, value in changes.items():
        nested = isinstance(value, dict) and isinstance(result.get(key), dict)
        replaces = not nested or value.get("_delete_")
        result[key] = copy.deepcopy(value) if replaces else merged(result[key], value)
    return result


def _inherited(base: dict, changes: dict) -> dict:
    """The model that mmengine will make of the two."""
    model = merged(base, changes)
    for part in find_typed_dicts(model):
        part.pop("_delete_", None)
    return model


def class_weights(pixels: np.ndarray, power: float = WEIGHT_POWER) -> list[float]:
    ratios = np.median(pixels[pixels > 0]) / np.maximum(pixels, 1)
    return np.minimum(ratios**power, MAX_WEIGHT).round(2).tolist()


def _model_changes(
    data: Description, family: Family, base: dict, weights: list[float], tuned: bool
) -> dict:
    head = merged(base, family.model)["decode_head"]
    losses = head.get("loss_decode") or [{"type": "UpsampleCrossEntropyLoss"}]
    for loss in find_typed_dicts(losses):
        if loss["type"] in ("UpsampleCrossEntropyLoss", "MixtureOfExpertsLoss"):
            loss["class_weight"] = weights
    changes = merged(
        family.model, {"decode_head": {"num_classes": len(data.classes), "loss_decode": losses}}
    )
    if data.kind is not None:
        bands = data.kind[0]
        changes["data_preprocessor"] = {
            "mean": [115.0] * bands,
            "std": [58.0] * bands,
            "bgr_to_rgb": False,
        }
        changes = merged(changes, _each_backbone(merged(base, changes), partial(_for_bands, bands)))
    return merged(changes, _each_backbone(merged(base, changes), _tuned)) if tuned else changes


def weight_power(steps: float) -> float:
    """Rare classes are learnt last, so in few steps they need up to twice the help."""
    return WEIGHT_POWER * float(np.clip((WANTED_STEPS / steps) ** 0.5, 1, 2))


def _each_backbone(model: dict, change: Callable[[dict], dict]) -> dict:
    if parts := model["backbone"].get("backbones"):  # a config replaces a list whole
        return {"backbone": {"backbones": [{**part, **change(part)} for part in parts]}}
    return {"backbone": change(model["backbone"])}


def _for_bands(bands: int, backbone: dict) -> dict:
    """A ResNet's stem has to learn the new bands."""
    return {"in_channels": bands, **({"frozen_stages": -1} if "frozen_stages" in backbone else {})}


def _tuned(backbone: dict) -> dict:
    return {"tuned_blocks": 12, "drop_channels": 0.1} if backbone["type"] == "DINOv2" else {}


def _describe_scale(data: Description, scale: Scale) -> str:
    sizes = sorted((item.size for item in data.splits["train"]), key=np.prod)
    usual = sizes[len(sizes) // 2]
    height, width = scale.size_for(*usual)
    return f"{usual[1]}×{usual[0]} is seen at {width}×{height}: {scale.reason}"


def _fit_to_time(
    data: Description,
    scale: Scale,
    model: dict,
    minutes: float,
    images: int,
    stored: bool,
    tuned: bool,
) -> tuple[Scale, BatchShape, TimeBudget]:
    on_gpu, processes = get_device() == "cuda", get_world_size()
    batches = choices(scale, stored=stored, tuned=tuned, on_gpu=on_gpu)
    seconds = usable_seconds(data, minutes, on_gpu)
    speed = measure_speed(model, *batches[0][:2])
    if on_gpu:
        batch = batches[0]
        budget = allocate_gpu_time(
            data, scale, speed, seconds, batch=batch, processes=processes, images=images
        )
        return scale, batch, budget
    scale = fit_scale(data, scale, speed, seconds, processes) if stored else scale
    share = partial(
        allocate_time,
        data,
        scale,
        seconds=seconds,
        stored=stored,
        processes=processes,
        images=images,
    )
    batch = largest_in_time(batches, share(speed, batch=batches[0]).possible)
    if batch != batches[0]:
        speed = speed._replace(step=measure_speed(model, batch.size, batch.crop).step)
    return scale, batch, share(speed, batch=batch)


def schedule(recipe: Recipe, budget: TimeBudget, loop: dict) -> None:
    every = -(-budget.steps // budget.validations)
    recipe.settings["train_cfg"] = {**loop, "max_iters": budget.steps, "val_interval": every}
    # A GPU's tuned model is large, and its steps are quick.
    saves = 1 if get_device() == "cuda" else 2
    recipe.settings["default_hooks"] = {"checkpoint": {"interval": -(-every // saves)}}


def make_recipe(
    data: Description,
    family: Family | None = None,
    minutes: float | None = None,
    extra_images: int = 0,
) -> Recipe:
    """``extra_images`` will be trained on beside the data's own."""
    minutes = DEFAULT_MINUTES if minutes is None else minutes
    if not 0 < minutes < 1e6:
        raise InputError(f"--minutes must be more than 0, got {minutes}")
    family = family or default_family()
    on_gpu = get_device() == "cuda"
    tuned = family.foundation and (on_gpu or minutes >= TUNING_MINUTES)
    stored = family.foundation and not tuned
    recipe = Recipe(family.base)
    pixels = data.by_class(data.splits["train"])[0].sum(0)
    if not pixels.any():
        raise InputError(f"Every labelled pixel of {data.root} is void")
    base, images = (
        read_config(family.base).to_dict()["model"],
        len(data.splits["train"]) + extra_images,
    )
    timed = _inherited(base, _model_changes(data, family, base, class_weights(pixels), tuned))
    scale, batch, budget = _fit_to_time(
        data, choose_scale(data, family), timed, minutes, images, stored, tuned
    )
    weights = class_weights(pixels, weight_power(budget.possible))
    model = _model_changes(data, family, base, weights, tuned)
    sparse = 1 - pixels.max() / pixels.sum() < SPARSE_SHARE
    on_object = max(batch.on_object, 0.5 * bool(sparse))
    if tuned:
        rates = {"custom_keys": {".vit.": {"lr_mult": 0.01}}}
        recipe.settings["optim_wrapper"] = {"optimizer": {"lr": 1e-3}, "paramwise_cfg": rates}

    if scale.window:  # a larger input would be unlike anything that it has seen
        window = min(scale.window, max(scale.size_for(*data.splits["train"][0].size)))
        stride = max(1, round(0.8 * window / scale.multiple)) * scale.multiple
        sizes = {"crop_size": (window, window), "stride": (min(stride, window),) * 2}
        model["test_cfg"] = {"slide_above": round(1.5 * window**2), **sizes}
    light = 1.0 if data.kind in (None, (1, "8-bit")) else 0.25  # a measurement means its value
    spread = 1.5 if not stored else 1.3 if budget.views >= 2 * images else 1.1
    part = {"window": scale.window if stored else batch.crop, "on_object": on_object}
    varied = {
        **scale.step,
        "ratio_range": (round(1 / spread, 2), spread),
        **(part if part["window"] else {}),
    }
    recipe.train_steps = [
        varied,
        {"type": "RandomFlip", "prob": 0.5},
        {"type": "Relight", "strength": light},
    ]
    recipe.test_steps, recipe.settings["model"] = [scale.step], model
    recipe.loader = {"batch_size": batch.size}
    loop: dict = {"type": "FastTrainLoop"}
    if stored:
        loop = {"type": "StoredFeatureLoop", "views": budget.views, "crop": batch.crop // PATCH}
        loop.update(on_object=on_object, relight=light)
    schedule(recipe, budget, loop)

    backbone = "learns with the head"
    if stored:
        backbone = (
            f"frozen, and run once for each of {budget.views} views, which leaves the "
            "time to the head"
        )
        if budget.views < images:
            backbone = (
                f"frozen, with time for only {budget.views} of the {images} training images; "
                "more --minutes would use the rest"
            )
    elif tuned:
        backbone = (
            f"tuned with the head, since {'there is a GPU' if on_gpu else 'the budget is long'}"
        )
    recipe.reasons = {
        "Scale": _describe_scale(data, scale),
        "Backbone": backbone,
        "Balance": (
            f"class weights of {min(weights):g} to {max(weights):g}, by rarity; {on_object:.0%} "
            f"of the {batch.crop}² crops seek out a class"
        )
        + ", since labels are sparse" * bool(sparse),
        "TimeBudget": f"{minutes:g} min gives {budget.steps} steps: {budget.reason}",
    }
    if budget.validated < len(data.splits["val"]):
        recipe.validated = budget.validated
        recipe.reasons["Scoring"] = (
            f"on {budget.validated} of {len(data.splits['val'])} validation images, to fit the "
            "time; `test` scores all"
        )
    return recipe
