"""The one way by which a model gets trained weights. mmengine would only warn of a misfit."""

import inspect
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.registry import MODELS
from torch import Tensor, nn

from mmseg_moe.layers.roles import Role, keys_with_role
from mmseg_moe.utils import InputError, some
from mmseg_moe.utils.config import differences

from .formats import Checkpoint, read_checkpoint
from .stored_config import inference_config, stored_config

# These act only in training, are chosen at test time, or show in the weights' shapes anyway.
_FREE = re.compile(
    r"auxiliary_head|t(rain|est)_cfg|size|size_divisor|(seg_)?pad_val|non_blocking|ignore_index"
    r"|.*drop.*|frozen.*|tuned_blocks|norm_eval|with_cp|zero_init_residual|requires_grad|momentum"
    r"|inplace|channels_last|keep_logits|(mediation_)?threshold|mediator_weight|_scope_|_delete_"
    r"|.*channels|num_classes|classes|superclasses|groups|convert_weights|pretrained|router"
)
STORED_SHARE = "router.stored_share"
_SAME_TYPE = {"LeanEncoderDecoder": "EncoderDecoder", "SyncBN": "BN", "BN2d": "BN"}
# Steps of a test pipeline that change no pixel's value, or only the image's size.
_FREE_STEPS = re.compile("Load.*|.*Resize.*|FitScale|Pad|.*Crop|Pack.*|.*Flip|TestTimeAug")


def _defaults(name: Any) -> dict:
    kind = MODELS.module_dict.get(name) or MODELS.parent.module_dict.get(name)
    found: dict = {}
    for owner in getattr(kind, "__mro__", ()):
        if not owner.__module__.startswith(("torch.", "builtins")):
            for key, parameter in inspect.signature(owner.__init__).parameters.items():
                if parameter.default is not parameter.empty:
                    found.setdefault(key, parameter.default)
    return found


def _spelt_out(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_spelt_out(item) for item in value]
    if not isinstance(value, dict):
        return value
    name: Any = getattr(value.get("type"), "__name__", value.get("type"))
    name = _SAME_TYPE.get(name, name)
    full = {**_defaults(name), **value, "type": name}
    for key in ("init_cfg", "loss_decode", "sampler", "batch_augments", "source"):
        full.pop(key, None)
    return {key: _spelt_out(item) for key, item in full.items() if not _FREE.fullmatch(str(key))}


def _deciding(parts: dict) -> dict:
    steps = [s for s in parts["test_pipeline"] if not _FREE_STEPS.fullmatch(str(s["type"]))]
    return {"model": _spelt_out(parts["model"]), "test_pipeline": steps or None}


def changed_settings(trained: dict, current: dict) -> list[str]:
    """Compare two results of ``inference_config``."""
    changes = differences(_deciding(trained), _deciding(current))
    if not (trained["test_pipeline"] and current["test_pipeline"]):
        changes = {key: pair for key, pair in changes.items() if key.startswith("model")}
    return [f"{key}={old!r}, and the config has {new!r}" for key, (old, new) in changes.items()]


@dataclass(frozen=True)
class LoadPolicy:
    """What may be missing from the weights, or differ.

    Attributes:
        optional: Parts that keep their initial weights if the source lacks them.
        fresh: Parts that keep them whatever the source has.
        widened: Parts that may have grown. What is new comes last, and starts at zero.
        moved: The start of some keys, and what it becomes.
    """

    same_classes: bool = True
    same_settings: bool = True
    optional: tuple[Role, ...] = ()
    fresh: tuple[Role, ...] = ()
    widened: tuple[Role, ...] = ()
    moved: tuple[str, str] = ("", "")


TEST = RESUME = LoadPolicy()
# A baseline's weights may start any variant, whose gates then begin neutral.
START = LoadPolicy(same_settings=False, optional=(Role.GATE,))
FINE_TUNE = LoadPolicy(same_classes=False, same_settings=False, fresh=(Role.GATE, Role.SCORE))
EXTEND = LoadPolicy(same_classes=False, optional=(Role.EXPERT,), widened=(Role.MEDIATION,))
# A model becomes the base of an `ExtendedHead`.
GROW = LoadPolicy(
    same_classes=False,
    same_settings=False,
    optional=(Role.EXPERT,),
    moved=("decode_head.", "decode_head.base."),
)


def _keys(model: nn.Module, roles: Sequence[Role]) -> set[str]:
    keys = {key for role in roles for key in keys_with_role(model, role)}
    if Role.SCORE in roles:
        for name, head in model.named_modules():
            if isinstance(head, BaseDecodeHead) and hasattr(head, "conv_seg"):  # MMSeg's own heads
                keys.update(head.conv_seg.state_dict(prefix=f"{name}.conv_seg."))
    return keys


def _widen(old: Tensor, new: Tensor) -> Tensor:
    if old.ndim != new.ndim or any(a > b for a, b in zip(old.shape, new.shape, strict=True)):
        return old
    result = torch.zeros_like(new) if new.is_floating_point() else new.clone()
    result[tuple(map(slice, old.shape))] = old.to(new.device)
    return result


def fitted_state(
    model: nn.Module,
    checkpoint: Checkpoint,
    policy: LoadPolicy,
    config: dict | None = None,
    classes: Sequence[str] | None = None,
) -> dict[str, Tensor]:
    """A whole state for ``model``, or an error that names what does not fit.

    Args:
        config: What the model was built from.
        classes: Those of the data that it is about to see.
    """
    own = model.state_dict()
    fresh = _keys(model, policy.fresh)
    old, new = policy.moved
    renamed = {re.sub(f"^{old}", new, key): tensor for key, tensor in checkpoint.state.items()}
    found = {key: tensor for key, tensor in renamed.items() if key not in fresh}
    for key in _keys(model, policy.widened).intersection(found):
        found[key] = _widen(found[key], own[key])
    spared = fresh | _keys(model, policy.optional)
    spared.update(key for key in own if key.endswith(("num_batches_tracked", STORED_SHARE)))
    if not policy.same_classes:  # only training has a use for an auxiliary head
        spared.update(key for key in own if key.startswith("auxiliary_head."))
        found = {k: t for k, t in found.items() if k in own or not k.startswith("auxiliary_head.")}
    if STORED_SHARE not in own:  # a router is chosen at test time
        found.pop(STORED_SHARE, None)
    faults = {
        "missing": [key for key in own if key not in found and key not in spared],
        "unexpected": [key for key in found if key not in own],
        "wrong shape": [
            f"{key} ({list(found[key].shape)}, not {list(tensor.shape)})"
            for key, tensor in own.items()
            if key in found and found[key].shape != tensor.shape
        ],
    }
    lines = [f"  {fault}: {some(keys, 12)}" for fault, keys in faults.items() if keys]
    if lines or not found:
        raise InputError("\n".join([f"{checkpoint.name} does not fit the model.", *lines]))
    trained = stored_config(checkpoint)
    if policy.same_settings and trained and config:
        changes = changed_settings(inference_config(trained), inference_config(config))
        if changes:
            raise InputError(f"{checkpoint.name} was trained with " + ";\n  ".join(changes[:8]))
    if policy.same_classes and classes and checkpoint.classes not in ([], list(classes)):
        raise InputError(
            f"{checkpoint.name} was trained on the classes {checkpoint.classes}, and the data has "
            f"{list(classes)}. To train it on other classes, use --fine-tune."
        )
    return {**own, **found}


def load(
    model: nn.Module,
    source: str | Path | Checkpoint,
    policy: LoadPolicy,
    config: dict | None = None,
    classes: Sequence[str] | None = None,
) -> Checkpoint:
    checkpoint = source if isinstance(source, Checkpoint) else read_checkpoint(source)
    model.load_state_dict(fitted_state(model, checkpoint, policy, config, classes))
    return checkpoint
