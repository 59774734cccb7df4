"""Bilinear upsampling and cross-entropy in one op that never holds full-size logits.

Each back end is a module with one function::

    evaluate(logits, target, weight, rows, columns, need_grad) -> (losses, correct, grad)

    logits   B×h×w×K, contiguous, fp32 (fp64 too, for the tiled back end)
    target   B×H×W int16 or int32, -1 where void and otherwise below K
    weight   B×H×W, or None for ones
    losses   B×H×W, unweighted, 0 where void
    correct  how many pixels have their target as the first largest logit
    grad     B×h×w×K: the gradient of sum(weight * losses), or None
"""

import importlib
import importlib.util
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from .geometry import bilinear_axis

BACKENDS = ("torch", "tiled", "numba", "triton")
SMALL_LOGITS = 2**27  # elements at full size


@cache
def _installed(name: str) -> bool:
    return importlib.util.find_spec(name) is not None


def default_backend(device_type: str, dtype: torch.dtype, elements: int) -> str:
    """``elements`` counts the logits at full size."""
    if device_type == "cpu":
        return "numba" if dtype != torch.float64 and _installed("numba") else "tiled"
    return "torch" if elements <= SMALL_LOGITS else "tiled"


def _kernel_layout(logits: Tensor) -> Tensor:
    dtype = torch.promote_types(logits.dtype, torch.float32)
    return logits.detach().permute(0, 2, 3, 1).to(dtype).contiguous()


class _WeightedSum(torch.autograd.Function):
    """The gradient comes out of the forward pass; backward only scales it."""

    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, weight: Tensor | None, evaluate: Callable, need_grad: bool
    ) -> tuple[Tensor, Tensor]:
        losses, correct, grad = evaluate(_kernel_layout(logits), weight=weight, need_grad=need_grad)
        ctx.save_for_backward(grad, losses if ctx.needs_input_grad[1] else None)
        ctx.mark_non_differentiable(correct)
        return (losses if weight is None else losses * weight).sum(), correct

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, scale: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        grad, losses = ctx.saved_tensors
        # Scaled in fp32, before autograd casts it, so that gradient scaling prevents underflow.
        logits_grad = None if grad is None else (grad * scale).permute(0, 3, 1, 2)
        return logits_grad, None if losses is None else losses * scale, None, None


class _PerPixel(torch.autograd.Function):
    """Each pixel's share of the gradient is known only in backward, which takes a second pass."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, evaluate: Callable) -> tuple[Tensor, Tensor]:
        losses, correct, _ = evaluate(_kernel_layout(logits), weight=None, need_grad=False)
        ctx.evaluate = evaluate
        ctx.save_for_backward(logits)
        ctx.mark_non_differentiable(correct)
        return losses, correct

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, weight: Tensor, _: Tensor) -> tuple[Tensor, None]:
        logits = _kernel_layout(*ctx.saved_tensors)
        grad = ctx.evaluate(logits, weight=weight.contiguous(), need_grad=True)[2]
        return grad.permute(0, 3, 1, 2), None


def _compact_target(
    target: Tensor, classes: int, ignore_index: int, check: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the labels with void as -1, the mask of labelled pixels, and whether any is stray."""
    target = target.long()
    labelled = target != ignore_index
    low, high = torch.aminmax(target.masked_fill(~labelled, 0))
    stray = (low < 0) | (high >= classes)
    if check and stray:
        raise ValueError(
            f"Label {int(low if low < 0 else high)} is neither a class (0 to {classes - 1}) "
            f"nor ignore_index ({ignore_index})"
        )
    compact = target.to(torch.int16 if classes < 2**15 else torch.int32).contiguous()
    return compact.clamp_(0, classes - 1).masked_fill_(~labelled, -1), labelled, stray


def _at_full_size(logits: Tensor, target: Tensor, align_corners: bool) -> tuple[Tensor, Tensor]:
    """Plain torch, which is fewer launches on a GPU than bands are."""
    precise = logits.to(torch.promote_types(logits.dtype, torch.float32))
    full = F.interpolate(precise, target.shape[1:], mode="bilinear", align_corners=align_corners)
    losses = F.cross_entropy(full, target.long(), ignore_index=-1, reduction="none")
    return losses, (full.max(1).indices == target).sum()


def upsample_cross_entropy_with_accuracy(
    logits: Tensor,
    target: Tensor,
    *,
    ignore_index: int = 255,
    class_weight: Tensor | Sequence[float] | None = None,
    pixel_weight: Tensor | None = None,
    align_corners: bool = False,
    reduction: str = "mean",
    backend: str | None = None,
    may_wait: bool = True,
) -> tuple[Tensor, Tensor]:
    """``upsample_cross_entropy``, and the percentage of labelled pixels that are right.

    Without ``may_wait``, a stray label on a GPU makes the loss NaN, since raising would wait.
    """
    if logits.ndim != 4 or target.ndim != 3 or len(logits) != len(target):
        raise ValueError(
            f"Expected B×K×h×w logits and a B×H×W target, got {tuple(logits.shape)} "
            f"and {tuple(target.shape)}"
        )
    if not logits.numel() or not target.numel():
        raise ValueError("logits and target must not be empty")
    if target.is_floating_point() or target.device != logits.device:
        raise ValueError("target must hold integer labels, on the same device as the logits")
    if pixel_weight is not None and pixel_weight.shape != target.shape:
        raise ValueError(f"pixel_weight must have the target's shape, {tuple(target.shape)}")
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', got {reduction!r}")
    backend = backend or default_backend(
        logits.device.type, logits.dtype, logits.shape[1] * target.numel()
    )
    if backend not in BACKENDS:
        raise ValueError(f"backend must be one of {BACKENDS}, got {backend!r}")
    dtype = torch.promote_types(logits.dtype, torch.float32)
    if dtype == torch.float64 and backend not in ("torch", "tiled"):
        raise ValueError("Only the torch and tiled back ends take float64")

    classes = logits.shape[1]
    target, labelled, stray = _compact_target(
        target, classes, ignore_index, may_wait or target.is_cpu
    )
    count = torch.count_nonzero(labelled)
    weight, total_weight = None, count
    if class_weight is not None:
        table = (
            torch.as_tensor(class_weight, dtype=dtype)
            .detach()
            .to(logits.device, non_blocking=logits.is_cuda)
        )
        if table.shape != (classes,):
            raise ValueError(f"class_weight needs {classes} values, got {table.numel()}")
        weight = torch.cat([table, table.new_zeros(1)])[target.int()]
        total_weight = weight.sum()
    if pixel_weight is not None:
        pixel_weight = pixel_weight.to(dtype).contiguous()
        weight = pixel_weight if weight is None else weight * pixel_weight

    if backend == "torch":
        loss, correct = _at_full_size(logits, target, align_corners)
    else:
        rows, columns = (
            bilinear_axis(source, size, align_corners, str(dtype).removeprefix("torch."))
            for source, size in zip(logits.shape[2:], target.shape[1:], strict=True)
        )
        kernel = importlib.import_module(f"{__package__}.cross_entropy_{backend}")
        evaluate = partial(kernel.evaluate, target=target, rows=rows, columns=columns)
        if reduction == "none":
            loss, correct = _PerPixel.apply(logits, evaluate)
        else:
            need_grad = logits.requires_grad and torch.is_grad_enabled()
            loss, correct = _WeightedSum.apply(logits, weight, evaluate, need_grad)
    if loss.ndim:  # for each pixel, and not yet weighed
        loss = loss if weight is None else loss * weight
        loss = loss if reduction == "none" else loss.sum()
    loss = loss.masked_fill(stray, torch.nan)
    if reduction == "mean":
        loss = loss / torch.where(total_weight == 0, 1, total_weight)
    return loss, 100 * correct / count.clamp(min=1)


def upsample_cross_entropy(
    logits: Tensor,
    target: Tensor,
    *,
    ignore_index: int = 255,
    class_weight: Tensor | Sequence[float] | None = None,
    pixel_weight: Tensor | None = None,
    align_corners: bool = False,
    reduction: str = "mean",
    backend: str | None = None,
) -> Tensor:
    """``F.cross_entropy(F.interpolate(logits, target.shape[1:], mode='bilinear'), target)``.

    Args:
        logits: B×K×h×w. fp16 and bf16 are accumulated in fp32, and the loss is fp32.
        target: B×H×W integers, each a class or ``ignore_index``.
        class_weight: K values. As in torch, the mean then divides by the labels' total weight.
        pixel_weight: B×H×W factors that leave the mean's divisor alone. They get a gradient.
        reduction: ``'mean'`` over labelled pixels (0 if there are none), ``'sum'`` or ``'none'``.
        backend: One of ``BACKENDS``. By default, the device's kernel if its library is there.
    """
    return upsample_cross_entropy_with_accuracy(
        logits,
        target,
        ignore_index=ignore_index,
        class_weight=class_weight,
        pixel_weight=pixel_weight,
        align_corners=align_corners,
        reduction=reduction,
        backend=backend,
    )[0]
