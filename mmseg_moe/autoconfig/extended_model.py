"""Choosing how to train one more expert, which adds classes to a trained model."""

import copy
from typing import NamedTuple

import numpy as np
import torch
from mmengine.device import get_device

from mmseg_moe.datasets.class_mapping import ClassMap, map_classes
from mmseg_moe.datasets.index import DatasetIndex
from mmseg_moe.datasets.io.masks import IGNORE_INDEX
from mmseg_moe.datasets.mask_decoder import BACKGROUND, is_background
from mmseg_moe.engine.hooks.detail import SHARES
from mmseg_moe.inference.predictor import Predictor
from mmseg_moe.models.segmentors.router import has_dinov2
from mmseg_moe.utils import InputError
from mmseg_moe.utils.config import find_typed_dicts
from mmseg_moe.utils.palettes import distinct_colours

from .batch_size import batch_choices
from .builder import TrainingSetup
from .new_model import class_weights
from .scale import Scale, median_size
from .time_budget import Workload, fit_to_time

WEIGHT_POWER = 0.1  # half that of `train`, or the new classes take the old ones' pixels
_NAMES_FOR_THE_REST = ("other", "others", "rest", "none", "null", "void", "old", "unknown")


class ExtendedClasses(NamedTuple):
    """The data's labels, as the classes of the extended model.

    Attributes:
        claims: The classes that the data labels, and so the new expert learns.
            An old class stands for all other pixels, which are only known to be none of these.
    """

    class_map: ClassMap
    claims: list[int]


def extend_classes(index: DatasetIndex, old: Predictor) -> ExtendedClasses:
    data_map = map_classes(index.scan)
    pixels = data_map.pixels(index.samples)
    present = [name for name, count in zip(data_map.classes, pixels, strict=True) if count]

    def is_the_rest(name: str) -> bool:
        is_first = name == data_map.classes[0]
        return is_background(name) or (is_first and name.lower() in _NAMES_FOR_THE_REST)

    labelled = [name for name in present if not is_the_rest(name)]
    contents = index.scan.contents
    if labelled and not (contents.class_list or contents.shape_names or index.scan.options.classes):
        raise InputError(
            f"{index.root} does not name its classes ({', '.join(labelled)}). Pass --classes "
            f"{BACKGROUND},NAME,..."
        )
    classes = old.classes + [name for name in labelled if name not in old.classes]
    if len(classes) == len(old.classes) or len(classes) > IGNORE_INDEX:
        raise InputError(
            f"{index.root} must label a class that the model lacks, for at most {IGNORE_INDEX} in "
            "all. To train further on the old classes, use `train --fine-tune`."
        )
    spare = next((name for name in old.classes if name not in labelled), None)
    new_names: dict[str | None, str | None] = {name: name for name in labelled}
    if any(map(is_the_rest, present)):  # otherwise, what is ignored was simply not labelled
        new_names[None] = None
    values = [(value, new_names.get(name, spare)) for value, name in data_map.values]
    colours = old.palette + distinct_colours(len(classes))[len(old.classes) :]
    claims = [classes.index(name) for name in labelled]
    return ExtendedClasses(ClassMap(classes, values, colours), claims)


@torch.no_grad()
def _extended_model(old: Predictor, claims: list[int], classes: int, weights: list[float]) -> dict:
    """The new expert reads the old backbone's finest map and its last."""
    assert old.input
    maps = old.model.extract_feat(torch.zeros(1, old.input.bands, 224, 224, device=old.device))
    finest = max(range(len(maps)), key=lambda at: maps[at].shape[2])
    deepest = max(range(len(maps)), key=lambda at: (maps[at].shape[1], at))
    expert: dict = dict(channels=64, reduce_channels=128, dilations=(1, 2, 4))
    expert.update(norm_cfg=dict(type="BN"), dropout_ratio=0.0)
    if maps[finest].shape[2] > maps[deepest].shape[2]:
        widths = [maps[finest].shape[1], maps[deepest].shape[1]]
        expert.update(type="MoESPPlusHead", in_channels=widths, in_index=[finest, deepest])
        expert.update(skip_channels=64, image_expert=False, logit_scale=4.0)
    else:
        expert.update(type="MoESPHead", in_channels=maps[deepest].shape[1], in_index=deepest)
    model = copy.deepcopy(old.config["model"])
    for key in ("auxiliary_head", "keep_logits", "router"):
        model.pop(key, None)
    for part in find_typed_dicts(model):
        part.pop("tuned_blocks", None)
    test_cfg = model.get("test_cfg") or {}
    for key, unset in (("thresholds", None), ("min_areas", 0)):
        if test_cfg.get(key):
            test_cfg[key] = [*test_cfg[key], *[unset] * (classes - len(old.classes))]
    losses = [{"type": "UpsampleCrossEntropyLoss", "class_weight": weights}]
    head = dict(type="ExtendedHead", base=model["decode_head"], expert=expert, claims=claims)
    head.update(num_classes=classes, loss_decode=losses, align_corners=old.model.align_corners)
    padding = {"size": None, "size_divisor": 1, "seg_pad_val": IGNORE_INDEX}
    model["data_preprocessor"].update(padding)
    return {**model, "decode_head": head, "frozen_backbone": True}


def _scale_of(old: Predictor, index: DatasetIndex, multiple: int) -> Scale:
    """The scale at which the old model sees this data."""
    assert old.input
    size = native = median_size(index)
    for rule in old.input.sizings:
        size = rule.size_for(*size)
    native_side = float(np.sqrt(np.prod(native)))
    area = None
    factor = None
    if any(rule.area or rule.within or rule.fixed for rule in old.input.sizings):
        area = int(np.prod(size))
    else:
        factor = round(float(np.sqrt(np.prod(size))) / native_side, 3)
    return Scale(area, factor, multiple, native_side)


def setup_extension(
    index: DatasetIndex, old: Predictor, extended: ExtendedClasses, minutes: float
) -> TrainingSetup:
    class_map, claims = extended
    pixels = class_map.pixels(index.splits["train"])
    rest = pixels.sum() - pixels[claims].sum()
    weights = class_weights(np.array([rest, *pixels[claims]]), WEIGHT_POWER)
    model = _extended_model(old, claims, len(class_map.classes), weights)
    stores_features = has_dinov2(model) and get_device() != "cuda"

    images = len(index.splits["train"])
    work = Workload(index, len(class_map.classes), images, stores_features)
    scale = _scale_of(old, index, multiple=28 if has_dinov2(model) else 16)
    batches = batch_choices(scale, stores_features=True, tunes=False)[:1]
    scale, batch, budget = fit_to_time(work, model, scale, batches, minutes)

    steps = old.config["test_pipeline"]
    not_resizing = ("Load", "Pack", "ScaleBands")
    new_classes = ", ".join(class_map.classes[claim] for claim in claims)
    return TrainingSetup(
        base="_base_/extension.py",
        model=model,
        scale=scale,
        batch=batch._replace(on_object=0.5),
        budget=budget,
        stores_features=stores_features,
        ratio_range=(0.85, 1.15),
        band_scaling=old.band_scaling,
        test_steps=[step for step in steps if not step["type"].startswith(not_resizing)],
        search={"shares": [share for share in SHARES if share >= old.detail]},  # the old classes'
        reasons={
            "Expert": f"learns {new_classes}; the old weights stay as they are",
            "Budget": budget.describe(minutes),
            "Score": f"of {new_classes} alone, on images that the old model has not seen",
        },
    )
