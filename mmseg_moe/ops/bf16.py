from contextlib import AbstractContextManager, nullcontext

import torch


def supports_bf16(device_type: str) -> bool:
    """Whether the processor computes in bf16 itself. Emulating it is slower than fp32."""
    if device_type == "cuda":
        return torch.cuda.get_device_capability()[0] >= 8
    probes = ("_is_avx512_bf16_supported", "_is_amx_tile_supported")
    return device_type == "cpu" and any(getattr(torch.cpu, name, bool)() for name in probes)


def bf16_autocast(device_type: str) -> AbstractContextManager:
    if supports_bf16(device_type):
        return torch.autocast(device_type, torch.bfloat16)
    return nullcontext()
