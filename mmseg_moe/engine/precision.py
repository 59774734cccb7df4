from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from mmengine.optim import OptimWrapper
from mmseg.registry import OPTIM_WRAPPERS
from torch import nn

from ..ops.cheap_convolutions import CheapConvolutions


def has_fast_bfloat16(device_type: str) -> bool:
    """Whether the processor computes in bf16 itself. Emulating it is slower than fp32."""
    if device_type == "cuda":
        return torch.cuda.get_device_capability()[0] >= 8
    probes = ("_is_avx512_bf16_supported", "_is_amx_tile_supported")
    return device_type == "cpu" and any(getattr(torch.cpu, name, bool)() for name in probes)


def fast_arithmetic(device_type: str) -> AbstractContextManager:
    """bf16 where that is fast, CPUs included. Other CPUs get cheaper fp32 convolutions."""
    if has_fast_bfloat16(device_type):
        return torch.autocast(device_type, torch.bfloat16)
    return CheapConvolutions() if device_type == "cpu" else nullcontext()


@OPTIM_WRAPPERS.register_module()
class FastOptimWrapper(OptimWrapper):
    """Train under ``fast_arithmetic``."""

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        with super().optim_context(model), fast_arithmetic(next(model.parameters()).device.type):
            yield
