"""Bilinear upsampling and cross-entropy in one op that never holds full-size logits.

Shapes: T loss terms, B images, K classes, h×w logits, H×W labels.
"""

import importlib
import importlib.util
import warnings
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from mmseg_moe.utils import first_line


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


BACKENDS = ("torch", "tiled", "numba", "triton")
SMALL_LOGITS = 2**27  # elements at full size


class Totals(NamedTuple):
    """What a back end works out for each of the T terms.

    Attributes:
        loss: The weighted sum, or T×B×H×W weighted losses. A stray label makes it NaN.
        weight: The sum of the labels' class weights, by which a mean divides.
        correct: How many pixels have their label as the first largest logit.
        labelled: How many pixels are not ignored.
    """

    loss: Tensor
    weight: Tensor
    correct: Tensor
    labelled: Tensor


@cache
def _installed(name: str) -> bool:
    return importlib.util.find_spec(name) is not None


@cache
def _triton_works() -> bool:
    """Triton needs a C compiler, Python's headers and a recent card. Only a launch can tell."""
    if not _installed("triton"):
        return False
    try:
        with torch.inference_mode(False), torch.enable_grad():
            logits = torch.zeros(1, 2, 1, 1, device="cuda", requires_grad=True)
            target = torch.zeros(1, 1, 1, dtype=torch.int64, device="cuda")
            upsample_cross_entropy(logits, target, backend="triton").backward()
    except Exception as error:  # from the compiler, the driver or Triton itself
        message = f"Triton does not work here, so the loss is slower: {first_line(error)}"
        warnings.warn(message, stacklevel=2)
        return False
    return True


def default_backend(device_type: str, dtype: torch.dtype, elements: int) -> str:
    """``elements`` counts one term's logits at full size."""
    kernel_fits = dtype != torch.float64
    if device_type == "cpu":
        return "numba" if kernel_fits and _installed("numba") else "tiled"
    may_add_atomically = not torch.are_deterministic_algorithms_enabled()
    if device_type == "cuda" and kernel_fits and may_add_atomically and _triton_works():
        return "triton"
    return "torch" if elements <= SMALL_LOGITS else "tiled"


def _at_full_size(logits: Tensor, target: Tensor, align_corners: bool) -> tuple[Tensor, Tensor]:
    """Plain torch, which is fewer launches on a GPU than bands are."""
    precise = logits.to(torch.promote_types(logits.dtype, torch.float32))
    full = F.interpolate(precise, target.shape[1:], mode="bilinear", align_corners=align_corners)
    losses = F.cross_entropy(full, target.long(), ignore_index=-1, reduction="none")
    return losses, (full.max(1).indices == target).sum()


def _term_by_term(
    terms: Sequence[Tensor],
    target: Tensor,
    class_weight: Tensor | None,
    pixel_weight: Tensor | None,
    *,
    ignore_index: int,
    align_corners: bool,
    per_pixel: bool,
    backend: str,
) -> Totals:
    """The torch, tiled and numba back ends. The terms share the work on the labels."""
    classes = terms[0].shape[1]
    target = target.long()
    ignored = target == ignore_index
    low, high = torch.aminmax(target.masked_fill(ignored, 0))
    has_stray_label = (low < 0) | (high >= classes)
    target = target.to(torch.int16 if classes < 2**15 else torch.int32).contiguous()
    target.clamp_(0, classes - 1).masked_fill_(ignored, -1)
    labelled = target.numel() - torch.count_nonzero(ignored)

    weight = None
    total_weight = labelled
    if class_weight is not None:
        weight = F.pad(class_weight, (0, 1))[target.int()]  # the label -1 reads the added zero
        total_weight = weight.sum()
    if pixel_weight is not None:
        weight = pixel_weight if weight is None else weight * pixel_weight

    def one_term(logits: Tensor) -> tuple[Tensor, Tensor]:
        if backend == "torch":
            losses, correct = _at_full_size(logits, target, align_corners)
        else:
            kernel = importlib.import_module(f"{__package__}.cross_entropy_{backend}")
            evaluate = partial(kernel.evaluate, target=target, align_corners=align_corners)
            if not per_pixel:
                need_grad = logits.requires_grad and torch.is_grad_enabled()
                return WeightedSum.apply(logits, weight, evaluate, need_grad)
            losses, correct = PerPixel.apply(logits, evaluate)
        if weight is not None:
            losses = losses * weight
        return losses if per_pixel else losses.sum(), correct

    losses, correct = zip(*map(one_term, terms), strict=True)
    loss = torch.stack(losses).masked_fill(has_stray_label, torch.nan)
    return Totals(loss, total_weight, torch.stack(correct), labelled)


def _in_one_launch(
    terms: Sequence[Tensor],
    target: Tensor,
    class_weight: Tensor | None,
    pixel_weight: Tensor | None,
    *,
    ignore_index: int,
    align_corners: bool,
    per_pixel: bool,
) -> Totals:
    """The triton back end."""
    from .cross_entropy_triton import FusedCrossEntropy

    logits = terms[0][None] if len(terms) == 1 else torch.stack(list(terms))
    keep_pixels = per_pixel or pixel_weight is not None
    arguments = logits, target, class_weight, ignore_index, align_corners, keep_pixels
    totals = Totals(*FusedCrossEntropy.apply(*arguments))
    if pixel_weight is None:
        return totals
    losses = totals.loss * pixel_weight
    return totals._replace(loss=losses if per_pixel else losses.sum((1, 2, 3)))


def _check_arguments(
    terms: Sequence[Tensor], target: Tensor, pixel_weight: Tensor | None, reduction: str
) -> None:
    logits = terms[0]
    if logits.ndim != 4 or target.ndim != 3 or len(logits) != len(target):
        raise ValueError(
            f"Expected B×K×h×w logits and a B×H×W target, got {tuple(logits.shape)} "
            f"and {tuple(target.shape)}"
        )
    if any(term.shape != logits.shape for term in terms):
        raise ValueError("Every term's logits must have the same shape")
    if not logits.numel() or not target.numel():
        raise ValueError("logits and target must not be empty")
    if target.is_floating_point() or target.device != logits.device:
        raise ValueError("target must hold integer labels, on the same device as the logits")
    if pixel_weight is not None and pixel_weight.shape != target.shape:
        raise ValueError(f"pixel_weight must have the target's shape, {tuple(target.shape)}")
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', got {reduction!r}")


def _refuse_stray_labels(target: Tensor, classes: int, ignore_index: int) -> None:
    labels = target.long()
    strays = labels[(labels != ignore_index) & ((labels < 0) | (labels >= classes))]
    if len(strays):
        raise ValueError(
            f"Label {int(strays[0])} is neither a class (0 to {classes - 1}) "
            f"nor ignore_index ({ignore_index})"
        )


def upsample_cross_entropy_terms(
    terms: Sequence[Tensor],
    target: Tensor,
    *,
    ignore_index: int = 255,
    class_weight: Tensor | Sequence[float] | None = None,
    pixel_weight: Tensor | None = None,
    align_corners: bool = False,
    reduction: str = "mean",
    backend: str | None = None,
    check_labels: bool = True,
) -> tuple[Tensor, Tensor]:
    """``upsample_cross_entropy`` for T predictions of one target, such as the terms of Eq. 6.

    Args:
        terms: B×K×h×w logits, all of one shape.
        check_labels: Raise an error for a label that is not a class. That waits for a GPU, so
            training turns it off there, and such a label makes the loss NaN.

    Returns:
        The T losses, and for each the percentage of labelled pixels that are right.
    """
    _check_arguments(terms, target, pixel_weight, reduction)
    classes = terms[0].shape[1]
    dtype = torch.promote_types(terms[0].dtype, torch.float32)
    backend = backend or default_backend(target.device.type, dtype, classes * target.numel())
    if backend not in BACKENDS:
        raise ValueError(f"backend must be one of {BACKENDS}, got {backend!r}")
    if dtype == torch.float64 and backend not in ("torch", "tiled"):
        raise ValueError("Only the torch and tiled back ends take float64")
    if class_weight is not None:
        class_weight = torch.as_tensor(class_weight, dtype=dtype).detach().contiguous()
        class_weight = class_weight.to(target.device, non_blocking=target.is_cuda)
        if class_weight.shape != (classes,):
            raise ValueError(f"class_weight needs {classes} values, got {class_weight.numel()}")
    if pixel_weight is not None:
        pixel_weight = pixel_weight.to(dtype).contiguous()

    compute = _in_one_launch if backend == "triton" else partial(_term_by_term, backend=backend)
    options: dict = {"ignore_index": ignore_index, "align_corners": align_corners}
    per_pixel = reduction == "none"
    totals = compute(terms, target, class_weight, pixel_weight, per_pixel=per_pixel, **options)
    loss = totals.loss
    if check_labels and loss.isnan().any():
        _refuse_stray_labels(target, classes, ignore_index)
    if reduction == "mean":
        loss = loss / totals.weight.masked_fill(totals.weight == 0, 1)
    return loss, 100 * totals.correct / totals.labelled.clamp(min=1)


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
    losses, _ = upsample_cross_entropy_terms(
        [logits],
        target,
        ignore_index=ignore_index,
        class_weight=class_weight,
        pixel_weight=pixel_weight,
        align_corners=align_corners,
        reduction=reduction,
        backend=backend,
    )
    return losses.squeeze(0)
