"""mmengine makes an optimiser group for each parameter, and each group costs several launches."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.optim import SGD, Adam, AdamW, Optimizer


def can_fuse(optimizer: object) -> bool:
    if type(optimizer) not in (SGD, Adam, AdamW) or torch.__version__ < "2.4":
        return False
    assert isinstance(optimizer, Optimizer)
    left_to_torch = all(optimizer.defaults.get(key) is None for key in ("fused", "foreach"))
    parameters = (parameter for group in optimizer.param_groups for parameter in group["params"])
    return left_to_torch and all(p.is_floating_point() for p in parameters)


def prepare_state_for_fusing(optimizer: Optimizer) -> None:
    """Fused kernels need a loaded state on its parameter's device, and in its memory format."""
    for parameter, state in optimizer.state.items():
        for name, value in state.items():
            if isinstance(value, Tensor) and value.ndim:
                state[name] = torch.empty_like(parameter).copy_(value)
            elif isinstance(value, Tensor):
                state[name] = value.to(parameter.device, torch.float32)


@contextmanager
def fused_groups(optimizer: Optimizer) -> Iterator[None]:
    """For one step, merge the groups that have equal settings, and use the fused kernels.

    Schedulers and checkpoints still see mmengine's groups, so any run resumes either way.
    """
    groups = optimizer.param_groups
    names = list(optimizer.defaults)
    merged: dict[tuple, dict] = {}
    for group in groups:
        settings = [group[name] for name in names]
        key = tuple(tuple(value) if isinstance(value, list) else value for value in settings)
        for parameter in group["params"]:
            # Fused SGD cannot mix parameters that have momentum with those that have none yet.
            has_state = bool(optimizer.state.get(parameter))
            if (key, has_state) not in merged:
                merged[key, has_state] = {**group, "params": [], "fused": True}
            merged[key, has_state]["params"].append(parameter)
    optimizer.param_groups = list(merged.values())
    try:
        yield
    finally:
        optimizer.param_groups = groups
