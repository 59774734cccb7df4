"""The settings that a user gives a trained model: its detail, operating point and scale."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mmseg_moe.datasets.mask_decoder import background_of
from mmseg_moe.models.segmentors.router import set_detail
from mmseg_moe.ops.sliding_windows import windows_of
from mmseg_moe.utils import InputError, some
from mmseg_moe.utils.config import find_typed_dicts

# Such as {'crack': 0.7}, 'crack=0.7' or a list of those strings.
ByClass = Mapping[str, float] | str | Sequence[str]


def _by_class(flag: str, given: ByClass, classes: Sequence[str], most: float) -> dict[str, float]:
    if isinstance(given, Mapping):
        given = [f"{name}={value}" for name, value in given.items()]
    values: dict[str, float] = {}
    for text in [given] if isinstance(given, str) else given:
        name, _, number = text.rpartition("=")
        is_number = re.fullmatch(r"(\d+\.?\d*|\.\d+)(e-?\d+)?", number)
        if name not in classes or not (is_number and float(number) <= most):
            raise InputError(
                f"{flag} takes CLASS=NUMBER, from 0 to {most:g}, and not {text!r}. The classes are "
                f"{some(classes, 30)}."
            )
        if values.setdefault(name, float(number)) != float(number):
            raise InputError(f"{flag} has two values for {name!r}")
    return values


def _min_areas(given: ByClass, classes: Sequence[str], meta: Mapping) -> dict[str, float]:
    given = [given] if isinstance(given, str) else given
    if isinstance(given, Mapping) or "auto" not in given:
        return _by_class("--min-area", given, classes, 1e9)
    recommended = meta.get("score_details", {}).get("min_areas")
    if not recommended:
        raise InputError(
            "This model has no recommended areas for --min-area auto. Give CLASS=PIXELS, which "
            "the report of `mmseg-moe test` helps to choose."
        )
    return {**recommended, **_min_areas([text for text in given if text != "auto"], classes, meta)}


def set_scale(model: dict, pipelines: object, scale: str, size: Sequence[int] | None) -> None:
    """Change a model to keep an image's scale, as for ``'tiles'``, or to shrink ``'photos'``.

    Args:
        size: That of the training images, if it is known.
    """
    steps = [step for step in find_typed_dicts(pipelines) if step["type"] == "FitScale"]
    if scale not in ("tiles", "photos") or not steps:
        raise InputError("--scale takes tiles or photos, and a model that resizes by FitScale")
    for step in steps:
        if scale == "tiles" and step.get("area"):
            area = step.pop("area")
            step["factor"] = math.sqrt(area / math.prod(size)) if size else 1.0
            multiple = step.get("multiple", 1)
            side = multiple * max(1, round(math.sqrt(area) / multiple))
            model["test_cfg"].update(windows_of(side, multiple))
        elif scale == "photos" and step.get("factor"):
            factor = step.pop("factor")
            window = math.prod(model["test_cfg"].get("crop_size", (512, 512)))
            step["area"] = round(math.prod(size) * factor**2) if size else window


class Settings(NamedTuple):
    """The flags of those names. ``None`` leaves the model's own."""

    detail: float | None = None
    threshold: ByClass | None = None
    min_area: ByClass | None = None
    scale: str | None = None

    def apply(self, model: dict, pipelines: object, classes: Sequence[str], meta: Mapping) -> None:
        """Write them into the config of a model and of its test pipelines."""
        if self.detail is not None:
            set_detail(model, self.detail)
        if not (self.threshold or self.min_area or self.scale):
            return
        if model["type"] not in ("EncoderDecoder", "LeanEncoderDecoder"):
            raise InputError("--threshold, --min-area and --scale are for an EncoderDecoder")
        model.update(type="LeanEncoderDecoder", test_cfg=dict(model.get("test_cfg") or {}))
        if self.scale:
            set_scale(model, pipelines, self.scale, (meta.get("familiarity") or {}).get("size"))
        test_cfg = model["test_cfg"]
        chosen = {
            "thresholds": _by_class("--threshold", self.threshold or (), classes, 1),
            "min_areas": _min_areas(self.min_area or (), classes, meta),
        }
        for key, unset in (("thresholds", None), ("min_areas", 0)):
            if chosen[key]:
                before = zip(classes, test_cfg.get(key) or [unset] * len(classes), strict=True)
                test_cfg[key] = [chosen[key].get(name, value) for name, value in before]
                test_cfg["background"] = background_of(classes)
