"""Training in bf16, and stepping an optimiser's groups in one fused kernel."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from mmengine import Config
from mmengine.device import get_device
from mmengine.optim import OptimWrapper
from mmseg.registry import OPTIM_WRAPPERS
from torch import Tensor, nn
from torch.optim import SGD, Adam, AdamW, Optimizer

from mmseg_moe.ops.arithmetic import bf16_autocast, supports_bf16
from mmseg_moe.utils import InputError


@OPTIM_WRAPPERS.register_module()
class FastOptimWrapper(OptimWrapper):
    """Train in bf16 where the processor has it, CPUs included, and otherwise in fp32."""

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        with super().optim_context(model), bf16_autocast(next(model.parameters()).device.type):
            yield


def use_mixed_precision(cfg: Config) -> None:
    wrapper = cfg.optim_wrapper
    kind = wrapper.get("type", "OptimWrapper")
    if kind not in ("OptimWrapper", "FastOptimWrapper", "AmpOptimWrapper"):
        raise InputError(f"--amp cannot change a {kind}")
    if kind == "AmpOptimWrapper":
        return
    if get_device() in ("cpu", "mps") or supports_bf16(get_device()):
        wrapper.type = "FastOptimWrapper"
    else:
        wrapper.update(type="AmpOptimWrapper", loss_scale="dynamic")


def precision_of(cfg: Config, device: str) -> str:
    wrapper = cfg.get("optim_wrapper") or {}
    if wrapper.get("type") == "AmpOptimWrapper":
        return "bf16" if "bfloat16" in str(wrapper.get("dtype")) else "fp16"
    fast = wrapper.get("type") == "FastOptimWrapper" and supports_bf16(device)
    return "bf16" if fast else "fp32"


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
