"""A backbone's pretrained weights. Backbones rename keys in their own ways, so each loads its
own file, once we have read it safely; we then check by value that the weights arrived."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from mmseg_moe.utils import InputError, some
from mmseg_moe.utils.config import as_list

from .formats import read_checkpoint


def _modules(model: nn.Module) -> list:
    return [*model.modules(), *getattr(model, "initialised_apart", ())]


def skip_pretrained(model: nn.Module) -> None:
    """Spare a download whose weights a checkpoint is about to replace."""
    for module in _modules(model):
        if "checkpoint" in str(getattr(module, "init_cfg", None)):
            module.init_cfg = None


def _pretrained_parts(model: nn.Module) -> Iterator[tuple[nn.Module, dict]]:
    for module in _modules(model):
        for setting in as_list(getattr(module, "init_cfg", None)):
            if setting.get("type") == "Pretrained":
                yield module, setting


def _fingerprint(tensor: Tensor) -> tuple:
    return tensor.numel(), float(tensor.max().float()), float(tensor.min().float())


def _spread_over_bands(layer: Any, filters: Tensor | None) -> bool:
    """Give a first layer that reads other bands than RGB the RGB filters, in turn."""
    weight = layer.weight
    if filters is None or filters.shape[1:2] != (3,) or weight.shape[1] == 3:
        return False
    bands = weight.shape[1]
    spread = filters.sum(1, keepdim=True) if bands == 1 else filters[:, torch.arange(bands) % 3]
    if spread.shape != weight.shape:
        return False
    weight.copy_(spread * (1 if bands == 1 else 3 / bands))
    return True


@torch.no_grad()
def init_weights_checked(model: nn.Module, allow_partial: bool = False) -> None:
    """``model.init_weights()``, refusing a backbone that its pretrained file does not fill."""
    parts = []
    for module, setting in _pretrained_parts(model):
        checkpoint = read_checkpoint(setting["checkpoint"])
        if checkpoint.name.startswith("mmcls://"):  # whole classifiers, of which we take a part
            setting.setdefault("prefix", "backbone.")
        if not any(key.startswith(setting.get("prefix") or "") for key in checkpoint.state):
            raise InputError(f"No key of {checkpoint.name} has the prefix {setting['prefix']!r}")
        setting["checkpoint"] = str(checkpoint.path)
        parts.append((module, checkpoint))
    model.init_weights()  # type: ignore[operator]
    for module, checkpoint in parts:
        tensors = checkpoint.state.values()
        held = {_fingerprint(t) for t in tensors if isinstance(t, Tensor) and t.ndim > 1}
        layers = {n: m for n, m in module.named_modules() if isinstance(m, nn.Conv2d | nn.Linear)}
        missing = [
            f"{name}.weight"
            for name, layer in layers.items()
            if _fingerprint(layer.weight) not in held
            and not _spread_over_bands(layer, checkpoint.state.get(f"{name}.weight"))
        ]
        if missing and (len(missing) == len(layers) or not allow_partial):
            raise InputError(
                f"{checkpoint.name} gave {type(module).__name__} no weights for: "
                f"{some(missing, 12)}\nCheck the backbone's type and init_cfg's prefix. To train "
                "some layers from scratch on purpose, set allow_partial_pretrained = True."
            )
