"""Autograd around the ``tiled`` and ``numba`` back ends. Each is a module with one function::

evaluate(logits, target, weight, align_corners, need_grad) -> (losses, correct, grad)

logits   B×h×w×K, contiguous, fp32 (fp64 too, for the tiled back end)
target   B×H×W int16 or int32, -1 where void and otherwise below K
weight   B×H×W, or None for ones
losses   B×H×W, unweighted, 0 where void
correct  how many pixels have their target as the first largest logit
grad     B×h×w×K: the gradient of sum(weight * losses), or None
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable


def _kernel_layout(logits: Tensor) -> Tensor:
    dtype = torch.promote_types(logits.dtype, torch.float32)
    return logits.detach().permute(0, 2, 3, 1).to(dtype).contiguous()


class WeightedSum(torch.autograd.Function):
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


class PerPixel(torch.autograd.Function):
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
