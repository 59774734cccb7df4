"""What a small data set's spare time buys: sharper images, or else a larger backbone."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

from mmseg_moe.checkpoint.locate import PUBLISHED_NAME
from mmseg_moe.layers.vision_transformer import PATCH
from mmseg_moe.models.backbones.dinov2 import ARCHS, PINNED

from .batch_size import batch_choices
from .model_specs import ModelSpec, spec_named
from .scale import MAX_SIDE, WANTED_WIDTH, Scale
from .speed import Speed, measure_speed
from .time_budget import Workload, has_time_for, predict_seconds

SHARP_WIDTH = 2 * PATCH  # of thin objects, in pixels
MIN_ENLARGEMENT = 1.25
MIN_AREA_FOR_BASE = 0.7
# DINOv2-B's time, and that of a step on its wider features, relative to DINOv2-S's.
BASE_COST = 3.2
BASE_STEP_COST = 1.25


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
    return speed._replace(
        frozen=BASE_COST * speed.frozen,
        predict=BASE_COST * speed.predict,
        step=BASE_STEP_COST * speed.step,
        width=ARCHS["base"]["width"],
    )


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


def use_spare_time(
    work: Workload, spec: ModelSpec, model: dict, scale: Scale, minutes: float
) -> Upgrade | None:
    """The first that leaves the head enough steps. Each makes prediction about 3 times as slow."""
    batches = batch_choices(scale, stores_features=True, tunes=False)
    batch = batches[len(batches) // 2]
    speed = measure_speed(model, batch.size, batch.crop)
    seconds = predict_seconds(work, scale, speed)
    for sharper in _sharper_scales(scale):
        if has_time_for(work, sharper, batch, speed, minutes):
            return Upgrade("sharper images", spec, sharper, seconds)
    for smaller in _scales_for_base(scale):
        if has_time_for(work, smaller, batch, _as_for_base(speed), minutes):
            upgrade = Upgrade("DINOv2-B", spec_named("dinov2-base"), smaller, seconds)
            return upgrade if can_download_base() else None
    return None
