"""The one way by which a model gets trained weights. mmengine would only warn of a misfit."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from torch import Tensor, nn

from mmseg_moe.layers.roles import Role, keys_with_role
from mmseg_moe.utils.console import some
from mmseg_moe.utils.errors import InputError

from .changed_settings import changed_settings
from .formats import Checkpoint, read_checkpoint
from .stored_config import inference_config, stored_config


@dataclass(frozen=True)
class LoadPolicy:
    """What may be missing from the weights, or differ.

    Attributes:
        optional: Parts that keep their initial weights if the source lacks them.
        fresh: Parts that keep them whatever the source has.
        widened: Parts that may have grown. What is new comes last, and starts at zero.
        moved: The start of a key, and what it becomes. ``None`` drops it.
    """

    same_classes: bool = True
    same_settings: bool = True
    optional: tuple[Role, ...] = ()
    fresh: tuple[Role, ...] = ()
    widened: tuple[Role, ...] = ()
    moved: tuple[tuple[str, str | None], ...] = ()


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
    moved=(("decode_head.", "decode_head.base."), ("auxiliary_head.", None)),
)


def _moved(key: str, policy: LoadPolicy) -> str | None:
    old, new = next((pair for pair in policy.moved if key.startswith(pair[0])), ("", ""))
    return None if new is None else new + key.removeprefix(old)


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
    renamed = {_moved(key, policy): tensor for key, tensor in checkpoint.state.items()}
    found = {key: tensor for key, tensor in renamed.items() if key and key not in fresh}
    for key in _keys(model, policy.widened).intersection(found):
        found[key] = _widen(found[key], own[key])
    spared = fresh | _keys(model, policy.optional)
    spared.update(key for key in own if key.endswith("num_batches_tracked"))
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
