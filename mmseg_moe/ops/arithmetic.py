"""Arithmetic that is faster than fp32, and oneDNN's linear layers, for prediction on a CPU."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

import torch
from torch import Tensor

Linear = Callable[[Tensor], Tensor]
HAS_ONEDNN = (
    torch.backends.mkldnn.is_available() and "AVX" in torch.backends.cpu.get_cpu_capability()
)
HAS_INT8 = HAS_ONEDNN and torch.__version__ >= "2.4"
_in_int8 = ContextVar("in_int8", default=False)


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


@contextmanager
def fast_arithmetic(device_type: str) -> Iterator[None]:
    """Use bf16 where the processor has it. Elsewhere, our ViT's linear layers use int8."""
    token = _in_int8.set(HAS_INT8 and not supports_bf16(device_type))
    try:
        with bf16_autocast(device_type):
            yield
    finally:
        _in_int8.reset(token)


def linear_dtype() -> torch.dtype:
    """Return the type in which a linear layer should multiply now, on the CPU."""
    if _in_int8.get():
        return torch.int8
    return torch.ones(1, 1).mm(torch.ones(1, 1)).dtype  # each torch has its own way to ask autocast


def can_use_onednn(x: Tensor) -> bool:
    """Its operators have no gradient, and no form that a trace or a compiler can keep."""
    is_traced = torch.jit.is_tracing() or getattr(torch.compiler, "is_compiling", bool)()
    is_eager = type(x) is Tensor and not (is_traced or torch.is_grad_enabled())
    return HAS_ONEDNN and is_eager and x.is_cpu and x.dtype in (torch.float32, torch.bfloat16)


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None, gelu: bool = False) -> Tensor:
    """On AMD's processors, this is twice as fast as ``F.linear`` in fp32."""
    after: tuple = ("gelu", [], "none") if gelu else ("none", [], "")
    return torch.ops.mkldnn._linear_pointwise(x.to(weight.dtype), weight, bias, *after)


def _int8_linear(weight: Tensor, bias: Tensor, gelu: bool) -> Linear:
    """Each token has a scale of its own, since a few have far larger values than the rest."""
    scales = weight.abs().amax(1).clamp(min=1e-12) / 63  # with 8 bits, AVX2's sums would overflow
    packed = torch.ops.onednn.qlinear_prepack((weight / scales[:, None]).round().char(), None)
    zeros = torch.zeros(len(scales), dtype=torch.int64)

    def linear(x: Tensor) -> Tensor:
        largest = torch.maximum(x.amax(-1, keepdim=True), -x.amin(-1, keepdim=True))
        steps = largest.clamp(min=1e-12) / 127
        codes = torch.addcdiv(torch.tensor(128.5), x, steps).byte()
        y = torch.ops.onednn.qlinear_pointwise(
            codes, 1.0, 128, packed, scales, zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )
        torch.addcmul(bias, y, steps, out=y)
        return torch.ops.aten.gelu_(y) if gelu else y

    return linear


def prepare_linear(weight: Tensor, bias: Tensor, dtype: torch.dtype, gelu: bool = False) -> Linear:
    """Convert a layer's weights once, and return the layer, with or without a GELU after it."""
    if dtype == torch.int8:
        return _int8_linear(weight, bias, gelu)
    if dtype == torch.bfloat16:
        weight = torch.ops.mkldnn._reorder_linear_weight(weight.bfloat16(), None)
    bias = bias.to(weight.dtype)
    return lambda x: onednn_linear(x, weight, bias, gelu)
