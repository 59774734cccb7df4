"""The models that `--backbone` picks from."""

import copy
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from mmengine.device import get_device

from mmseg_moe.models.backbones.dinov2 import ARCHS, resolve
from mmseg_moe.models.segmentors.router import has_dinov2
from mmseg_moe.ops.arithmetic import supports_bf16
from mmseg_moe.utils import InputError
from mmseg_moe.utils.config import find_typed_dicts, read_config

ARCHITECTURE = ("backbone", "neck", "decode_head")
DINOV2_BASE_BYTES = 10e9  # to tune it on eight 392² crops


@dataclass(frozen=True)
class ModelSpec:
    """A kind of model.

    Attributes:
        base: The shipped config that it inherits from.
        multiple: What an image's sides are rounded to.
        enlargement: How far an image may be enlarged.
        foundation: Whether its backbone is good enough to stay frozen.
        model: Changes to the base's model.
        stored: Whether it is that of a trained model, whose shape must not change.
        may_grow: Whether the plan may spend spare time on a larger backbone or scale.
        faster: The names of the models that may take its place, to reach ``--fps``.
        scale: ``'tiles'`` or ``'photos'``, if the user has said what the images are.
    """

    base: str
    multiple: int
    enlargement: float
    foundation: bool = False
    model: dict = field(default_factory=dict)
    stored: bool = False
    may_grow: bool = False
    faster: tuple[str, ...] = ()
    scale: str | None = None


DINOV2 = ModelSpec("_base_/frozen_dinov2.py", 28, 2.0, foundation=True)
SPECS = {
    "dinov2-small": DINOV2,
    "mixture": ModelSpec("_base_/mixture.py", 28, 2.0, foundation=True),
    "r18": ModelSpec("_base_/own_data.py", 16, 1.5),
    "r18-fast": ModelSpec("_base_/student.py", 16, 1.5),
    "tiny": ModelSpec("_base_/tiny.py", 4, 1.0),
}
NAMES = ("dinov2-small", "dinov2-base", "mixture", "r18", "r18-fast", "tiny")


def _dinov2(arch: str | dict, weights: str | None = None) -> ModelSpec:
    shape = ARCHS[arch] if isinstance(arch, str) else arch
    backbone: dict = {"arch": arch}
    if weights:
        backbone["init_cfg"] = {"type": "Pretrained", "checkpoint": weights}
    head = {"in_channels": [32, min(4, shape["depth"]) * shape["width"]]}
    return replace(DINOV2, model={"backbone": backbone, "decode_head": head})


def default_spec() -> ModelSpec:
    """DINOv2-B on a GPU that tunes it quickly and has the memory. Otherwise DINOv2-S at first."""
    is_fast = get_device() == "cuda" and supports_bf16("cuda")
    if is_fast and torch.cuda.mem_get_info()[0] >= DINOV2_BASE_BYTES:
        return replace(_dinov2("base"), faster=("dinov2-small", "r18-fast"))
    return replace(DINOV2, may_grow=True, faster=("r18-fast",))


def spec_named(name: str) -> ModelSpec:
    """One of ``NAMES``, or a DINOv2 by its Hub name or folder."""
    if name in SPECS:
        return SPECS[name]
    if name == "dinov2-base":
        return _dinov2("base")
    if "/" not in name and not Path(name).is_dir():
        raise InputError(
            f"--backbone takes {', '.join(NAMES)}, a Hub name or a folder; not {name!r}"
        )
    return _dinov2(*resolve(name))


def spec_of(model: dict) -> ModelSpec:
    """That of a stored model, once vetted, to fine-tune it."""
    parts = copy.deepcopy({key: model[key] for key in ARCHITECTURE if model.get(key)})
    head = parts["decode_head"]
    if head["type"] == "ExtendedHead":
        raise InputError("A model that `extend` grew cannot be fine-tuned. Extend it again.")
    for part in find_typed_dicts(parts):
        part.pop("tuned_blocks", None)  # the plan decides that afresh
    if has_dinov2(model):
        spec = SPECS["mixture"] if head["type"] == "UnlikeExpertsHead" else DINOV2
    else:
        spec = SPECS[{3: "r18-fast", 2: "tiny"}.get(model["backbone"].get("num_stages"), "r18")]
    usual = read_config(spec.base).model.decode_head
    if usual.type == head["type"]:  # a stored model has no losses
        head["loss_decode"] = usual.to_dict().get("loss_decode")
    changes = {key: {"_delete_": True, **part} for key, part in parts.items()}
    return replace(spec, model=changes, stored=True)
