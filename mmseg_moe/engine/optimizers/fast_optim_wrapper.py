from collections.abc import Iterator
from contextlib import contextmanager

from mmengine import Config
from mmengine.device import get_device
from mmengine.optim import OptimWrapper
from mmseg.registry import OPTIM_WRAPPERS
from torch import nn

from mmseg_moe.ops.bf16 import bf16_autocast, supports_bf16
from mmseg_moe.utils.errors import InputError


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
