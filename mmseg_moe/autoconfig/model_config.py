"""The ``model`` of a config for a data folder, and the optimiser that suits it."""

import copy

from mmseg_moe.datasets.analysis.groups import FOLDS
from mmseg_moe.utils.config import find_typed_dicts, read_config

from .model_specs import ModelSpec

FOLD_DETAIL_CHANNELS = 16


def _use_fold_experts(model: dict) -> None:
    """Each is narrower than a lone head, so that the four cost little more."""
    head = model["decode_head"]
    model["backbone"].update(detail_channels=FOLD_DETAIL_CHANNELS, detail_copies=FOLDS)
    head.update(type="FoldExpertsHead", in_channels=[FOLD_DETAIL_CHANNELS, head["in_channels"][1]])
    head.update(reduce_channels=128, channels=64, skip_channels=32)


def model_config(
    spec: ModelSpec, classes: int, bands: int | None, *, tunes: bool, in_folds: bool
) -> dict:
    """``bands`` is ``None`` for photos."""
    cfg = read_config(spec.base)
    cfg.merge_from_dict({"model": copy.deepcopy(spec.model)})
    model = cfg.to_dict()["model"]
    head = model["decode_head"]
    head["num_classes"] = classes
    head["loss_decode"] = head.get("loss_decode") or [{"type": "UpsampleCrossEntropyLoss"}]
    if bands:
        preprocessor = model["data_preprocessor"]
        preprocessor.update(mean=[115.0] * bands, std=[58.0] * bands, bgr_to_rgb=False)
    for backbone in model["backbone"].get("backbones") or [model["backbone"]]:
        if bands:
            backbone["in_channels"] = bands
        if bands and "frozen_stages" in backbone:  # a ResNet's stem has to learn the new bands
            backbone["frozen_stages"] = -1
        if tunes and backbone["type"] == "DINOv2":
            backbone.update(tuned_blocks=12, drop_channels=0.1)
    is_plus_on_dinov2 = (head["type"], model["backbone"]["type"]) == ("MoESPPlusHead", "DINOv2")
    if in_folds and is_plus_on_dinov2 and not (tunes or spec.stored):
        _use_fold_experts(model)
    return model


def set_class_weights(model: dict, weights: list[float]) -> None:
    for loss in find_typed_dicts(model["decode_head"]["loss_decode"]):
        if loss["type"] in ("UpsampleCrossEntropyLoss", "MixtureOfExpertsLoss"):
            loss["class_weight"] = weights


def optimizer_changes(model: dict, tunes: bool) -> dict:
    """To the base config's ``optim_wrapper``."""
    if tunes:
        keys: dict = {".vit.": {"lr_mult": 0.01}}
        return {"optimizer": {"lr": 1e-3}, "paramwise_cfg": {"custom_keys": keys}}
    if model["backbone"]["type"] != "DINOv2":
        return {}
    keys = {".score": {"muon": False}}
    if "detail_copies" in model["backbone"]:
        keys[".detail."] = {"copies": model["backbone"]["detail_copies"]}
    return {"optimizer": {"type": "MuonAdamW", "lr": 8e-3}, "paramwise_cfg": {"custom_keys": keys}}
