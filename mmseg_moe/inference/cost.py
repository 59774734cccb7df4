"""What one prediction costs."""

import time
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from mmseg_moe.utils.machine import synchronize

from .predictor import Predictor

MAX_SECONDS = 2.0
MAX_PASSES = 20


def _attention_flops(query: Sequence[int], key: Sequence[int], *_: Any, **__: Any) -> int:
    batch, heads, queries, width = query
    return 4 * batch * heads * queries * key[2] * width


def _flop_counter() -> FlopCounterMode:
    """torch's own does not count a CPU's attention."""
    attention = getattr(torch.ops.aten, "_scaled_dot_product_flash_attention_for_cpu", None)
    mapping = {attention: _attention_flops} if attention else {}
    return FlopCounterMode(display=False, custom_mapping=mapping)


@torch.no_grad()
def measure_cost(predictor: Predictor, size: list[int]) -> dict[str, float]:
    """Of the network alone, in fp32, for one image of this height and width."""
    bands = 3
    if predictor.input:
        bands = predictor.input.bands
        size = list(predictor.input.network_size(*size))
    inputs = torch.zeros(1, bands, *size, device=predictor.device)
    counter = _flop_counter()
    with counter:
        predictor.model(inputs, mode="tensor")
    seconds: list[float] = []
    while sum(seconds) < MAX_SECONDS and len(seconds) < MAX_PASSES:
        synchronize(predictor.device.type)
        start = time.perf_counter()
        predictor.model(inputs, mode="tensor")
        synchronize(predictor.device.type)
        seconds.append(time.perf_counter() - start)
    return {
        "M parameters": round(sum(p.numel() for p in predictor.model.parameters()) / 1e6, 2),
        "GFLOPs": round(counter.get_total_flops() / 1e9, 2),
        "ms": round(1000 * min(seconds), 2),
    }
