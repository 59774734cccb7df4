"""Weights that a run starts from: a pretrained backbone, or a model with other classes."""

from collections.abc import Iterator

import torch
from mmengine.logging import print_log
from mmengine.model import BaseModule
from torch import Tensor, nn

from ..checkpoints import locate_checkpoint, read_checkpoint, require_fit
from ..checkpoints.fit import list_keys
from ..errors import InputError
from ..layers import Gate
from ..layers.mediation import ClassTable


def _modules(model: nn.Module) -> list[BaseModule]:
    return [*model.modules(), *filter(None, [getattr(model, "initial_network", None)])]


def skip_pretrained(model: nn.Module) -> None:
    """Spare a download whose weights a checkpoint is about to replace."""
    for module in _modules(model):
        if "checkpoint" in str(getattr(module, "init_cfg", None)):
            module.init_cfg = None


def _pretrained_parts(model: nn.Module) -> Iterator[tuple[nn.Module, dict]]:
    for module in _modules(model):
        settings = getattr(module, "init_cfg", None) or []
        for setting in [settings] if isinstance(settings, dict) else settings:
            if setting.get("type") == "Pretrained":
                yield module, setting


def _fingerprint(tensor: Tensor) -> tuple:
    return tensor.numel(), float(tensor.max().float()), float(tensor.min().float())


def vet_pretrained(model: nn.Module) -> list[tuple[nn.Module, str, set]]:
    """Read each pretrained file safely, before mmengine does, and note what it holds."""
    vetted = []
    for module, setting in _pretrained_parts(model):
        name = setting["checkpoint"]
        if name.startswith("mmcls://"):  # whole classifiers, of which mmengine takes this part
            setting.setdefault("prefix", "backbone.")
        setting["checkpoint"] = str(locate_checkpoint(name))
        tensors = read_checkpoint(setting["checkpoint"])["state_dict"].values()
        held = {_fingerprint(t) for t in tensors if isinstance(t, Tensor) and t.ndim > 1}
        vetted.append((module, name, held))
    return vetted


@torch.no_grad()
def require_arrival(module: nn.Module, source: str, held: set) -> None:
    """Go by values, since backbones rename the keys in their own ways."""
    missing = [
        f"{name}.weight"
        for name, layer in module.named_modules()
        if isinstance(layer, nn.Conv2d | nn.Linear) and _fingerprint(layer.weight) not in held
    ]
    if missing:
        raise InputError(
            f"{source} gave {type(module).__name__} no weights for: {list_keys(missing)}\n"
            "Check the backbone's type and init_cfg's prefix. To train these layers from scratch "
            "on purpose, set allow_partial_pretrained = True."
        )


def load_for_fine_tuning(model: nn.Module, source: str) -> None:
    """Load all but the layers that read or write class scores, which start afresh."""
    fresh = {
        key
        for name, module in model.named_modules()
        if isinstance(module, Gate | ClassTable)
        or name.rpartition(".")[2] in ("score", "scores", "conv_seg")
        for key in module.state_dict(prefix=f"{name}.")
    }
    state = read_checkpoint(source)["state_dict"]
    state = {key: value for key, value in state.items() if key not in fresh}
    require_fit(model, state, source, optional=fresh)
    model.load_state_dict(state, strict=False)
    print_log(f"Fine-tuning from {source}, with new score layers and gates", logger="current")


@torch.no_grad()
def load_widened(model: nn.Module, source: str) -> None:
    """Load a mediated model into one with more experts. What is new always comes last."""
    state, own = read_checkpoint(source)["state_dict"], model.state_dict()
    for key, old in state.items():
        if (
            key.endswith("table.owner")
            and key in own
            and own[key][: len(old)].tolist() == old.tolist()
        ):
            state[key] = own[key]
        widens = any(
            part in key for part in ("confidences.", "mediator.score.", "mediator.hidden.")
        )
        if (
            widens
            and key in own
            and all(a <= b for a, b in zip(old.shape, own[key].shape, strict=False))
        ):
            # Zeros, so that the old outputs stay as they were.
            state[key] = torch.zeros_like(own[key])
            state[key][tuple(map(slice, old.shape))] = old
    added = [key for key in own if "experts." in key or "confidences." in key]
    require_fit(model, state, source, optional=added)
    model.load_state_dict(state, strict=False)
