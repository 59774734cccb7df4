"""The CUDA back end: one launch forward and one backward, for any number of loss terms.

In the forward kernel a thread has one pixel and loops over the classes. In the backward kernel it
has one class and loops over a cell's pixels (see ``geometry.Axis``). So neither has to sum across
threads in its loop. Gradients are added atomically, so their last bits vary from run to run.

Shapes: T terms, B images, K classes, h×w logits, H×W labels.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from .geometry import bilinear_axis_on, longest_run

PIXEL_BLOCK = 256
MAX_CLASS_BLOCK = 256


# Triton reads annotations as kernel types, so only its compile-time arguments carry them.
@triton.jit
def _lerp(start, end, fraction):  # type: ignore[no-untyped-def]
    return tl.fma(fraction, end - start, start)


@triton.jit
def _interpolate(plane, top, bottom, left, right, down, across):  # type: ignore[no-untyped-def]
    top_left = tl.load(plane + top + left).to(tl.float32)
    top_right = tl.load(plane + top + right).to(tl.float32)
    bottom_left = tl.load(plane + bottom + left).to(tl.float32)
    bottom_right = tl.load(plane + bottom + right).to(tl.float32)
    return _lerp(_lerp(top_left, bottom_left, down), _lerp(top_right, bottom_right, down), across)


@triton.jit
def forward_kernel(  # type: ignore[no-untyped-def]
    logits, target, class_weight, row_low, row_fraction, column_low, column_fraction,
    peaks, shares, losses, sums,
    source_height, source_width, height, width, ignore_index,
    CLASSES: tl.constexpr, BLOCK: tl.constexpr, WEIGHTED: tl.constexpr, PER_PIXEL: tl.constexpr,
):  # fmt: skip
    """Reads T×B×K×h×w logits. Each program leaves its four sums in a row of ``sums``."""
    image = tl.program_id(1).to(tl.int64)
    prediction = tl.program_id(2) * tl.num_programs(1) + image
    pixel = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = pixel < height * width
    y = tl.where(inside, pixel // width, 0)
    x = pixel % width

    row = tl.load(row_low + y).to(tl.int32)
    top = row * source_width
    bottom = tl.minimum(row + 1, source_height - 1) * source_width
    left = tl.load(column_low + x).to(tl.int32)
    right = tl.minimum(left + 1, source_width - 1)
    down = tl.load(row_fraction + y)
    across = tl.load(column_fraction + x)
    plane_size = source_height * source_width
    planes = logits + prediction * CLASSES * plane_size

    # An online softmax: `total` is the sum of exp(score - peak) so far.
    peak = tl.full((BLOCK,), float("-inf"), tl.float32)
    total = tl.zeros((BLOCK,), tl.float32)
    winner = tl.zeros((BLOCK,), tl.int32)
    plane = planes
    for k in range(CLASSES):
        score = _interpolate(plane, top, bottom, left, right, down, across)
        ratio = tl.exp(-tl.abs(score - peak))
        higher = score > peak
        total = tl.where(higher, total * ratio + 1, total + ratio)
        winner = tl.where(higher, k, winner)
        peak = tl.where(higher, score, peak)
        plane += plane_size

    label = tl.load(target + image * height * width + pixel, mask=inside, other=0).to(tl.int64)
    labelled = inside & (label != ignore_index)
    known = labelled & (label >= 0) & (label < CLASSES)
    label = tl.where(known, label, 0)
    weight = known.to(tl.float32)
    if WEIGHTED:
        weight = tl.load(class_weight + label, mask=known, other=0.0)
    score = _interpolate(planes + label * plane_size, top, bottom, left, right, down, across)
    loss = tl.where(known, weight * (tl.log(total) + (peak - score)), 0.0)
    loss = tl.where(labelled & ~known, float("nan"), loss)

    place = prediction * height * width + pixel
    tl.store(peaks + place, peak, mask=inside)
    tl.store(shares + place, weight / total, mask=inside)
    if PER_PIXEL:
        tl.store(losses + place, loss, mask=inside)
    own_sums = sums + 4 * (prediction * tl.num_programs(0) + tl.program_id(0))
    tl.store(own_sums, tl.sum(loss, axis=0))
    tl.store(own_sums + 1, tl.sum(weight, axis=0))
    tl.store(own_sums + 2, tl.sum((known & (winner == label)).to(tl.float32), axis=0))
    tl.store(own_sums + 3, tl.sum(labelled.to(tl.float32), axis=0))


@triton.jit
def backward_kernel(  # type: ignore[no-untyped-def]
    logits, target, class_weight, row_low, row_fraction, row_bounds,
    column_low, column_fraction, column_bounds, peaks, shares, upstream, grad,
    source_height, source_width, height, width, ignore_index, column_runs,
    CLASSES: tl.constexpr, BLOCK: tl.constexpr, RUN: tl.constexpr,
    WEIGHTED: tl.constexpr, PER_PIXEL: tl.constexpr,
):  # fmt: skip
    """Reads T×B×h×w×K logits, and adds one cell's part to ``grad``, which has their shape."""
    image = tl.program_id(1).to(tl.int64)
    prediction = tl.program_id(2) * tl.num_programs(1) + image
    cell = tl.program_id(0) // tl.cdiv(CLASSES, BLOCK)
    k = tl.program_id(0) % tl.cdiv(CLASSES, BLOCK) * BLOCK + tl.arange(0, BLOCK)
    real = k < CLASSES
    first_y = tl.load(row_bounds + cell // column_runs).to(tl.int32)
    end_y = tl.load(row_bounds + cell // column_runs + 1).to(tl.int32)
    first_x = tl.load(column_bounds + cell % column_runs).to(tl.int32)
    end_x = tl.load(column_bounds + cell % column_runs + 1).to(tl.int32)

    row = tl.load(row_low + first_y)
    top = (prediction * source_height + row) * source_width
    bottom = (prediction * source_height + tl.minimum(row + 1, source_height - 1)) * source_width
    left = tl.load(column_low + first_x)
    right = tl.minimum(left + 1, source_width - 1)
    top_left = tl.load(logits + (top + left) * CLASSES + k, real, 0.0).to(tl.float32)
    top_right = tl.load(logits + (top + right) * CLASSES + k, real, 0.0).to(tl.float32)
    bottom_left = tl.load(logits + (bottom + left) * CLASSES + k, real, 0.0).to(tl.float32)
    bottom_right = tl.load(logits + (bottom + right) * CLASSES + k, real, 0.0).to(tl.float32)

    top_left_grad = tl.zeros((BLOCK,), tl.float32)
    top_right_grad = tl.zeros((BLOCK,), tl.float32)
    bottom_left_grad = tl.zeros((BLOCK,), tl.float32)
    bottom_right_grad = tl.zeros((BLOCK,), tl.float32)
    for row_in_cell in range(RUN):
        y = tl.minimum(first_y + row_in_cell, end_y - 1)
        down = tl.load(row_fraction + y)
        left_score = _lerp(top_left, bottom_left, down)
        right_score = _lerp(top_right, bottom_right, down)
        labels = target + (image * height + y) * width + first_x
        first_place = (prediction * height + y) * width + first_x
        left_grad = tl.zeros((BLOCK,), tl.float32)
        right_grad = tl.zeros((BLOCK,), tl.float32)
        for x in tl.static_range(RUN):
            inside = (first_y + row_in_cell < end_y) & (first_x + x < end_x)
            label = tl.load(labels + x, inside, 0).to(tl.int32)
            known = inside & (label != ignore_index) & (label >= 0) & (label < CLASSES)
            weight = known.to(tl.float32)
            if WEIGHTED:
                weight = tl.load(class_weight + label, known, 0.0)
            peak = tl.load(peaks + first_place + x, inside, float("inf"))
            share = tl.load(shares + first_place + x, inside, 0.0)
            across = tl.load(column_fraction + first_x + x, inside, 0.0)
            score_grad = share * tl.exp(_lerp(left_score, right_score, across) - peak)
            score_grad -= tl.where(k == label, weight, 0.0)
            if PER_PIXEL:
                score_grad *= tl.load(upstream + first_place + x, inside, 0.0)
            left_grad += score_grad * (1 - across)
            right_grad += score_grad * across
        top_left_grad += left_grad * (1 - down)
        top_right_grad += right_grad * (1 - down)
        bottom_left_grad += left_grad * down
        bottom_right_grad += right_grad * down

    scale = 1.0
    if not PER_PIXEL:
        scale = tl.load(upstream + tl.program_id(2))
    grad += k
    tl.atomic_add(grad + (top + left) * CLASSES, scale * top_left_grad, real, "relaxed")
    tl.atomic_add(grad + (top + right) * CLASSES, scale * top_right_grad, real, "relaxed")
    tl.atomic_add(grad + (bottom + left) * CLASSES, scale * bottom_left_grad, real, "relaxed")
    tl.atomic_add(grad + (bottom + right) * CLASSES, scale * bottom_right_grad, real, "relaxed")


class FusedCrossEntropy(torch.autograd.Function):
    """Returns the fields of ``cross_entropy.Totals``."""

    @staticmethod
    def forward(
        ctx: Any,
        logits: Tensor,
        target: Tensor,
        class_weight: Tensor | None,
        ignore_index: int,
        align_corners: bool,
        per_pixel: bool,
    ) -> tuple[Tensor, ...]:
        terms, batch, classes, source_height, source_width = logits.shape
        height, width = target.shape[1:]
        target = target.contiguous()
        rows = bilinear_axis_on(logits.device, source_height, height, align_corners)
        columns = bilinear_axis_on(logits.device, source_width, width, align_corners)
        blocks = triton.cdiv(height * width, PIXEL_BLOCK)
        # A softmax probability times its pixel's weight is share * exp(score - peak).
        peaks = logits.new_empty((terms, *target.shape), dtype=torch.float32)
        shares = torch.empty_like(peaks)
        losses = torch.empty_like(peaks) if per_pixel else None
        sums = peaks.new_empty((terms, batch * blocks, 4))
        ctx.sizes = source_height, source_width, height, width, ignore_index
        ctx.options = {"WEIGHTED": class_weight is not None, "PER_PIXEL": per_pixel}
        with torch.cuda.device_of(logits):
            forward_kernel[blocks, batch, terms](
                logits.contiguous(), target, class_weight,
                rows.low, rows.fraction, columns.low, columns.fraction,
                peaks, shares, losses, sums, *ctx.sizes,
                CLASSES=classes, BLOCK=PIXEL_BLOCK, **ctx.options,
            )  # fmt: skip
        ctx.axes = rows, columns
        ctx.save_for_backward(logits, target, class_weight, peaks, shares)
        ctx.set_materialize_grads(False)
        loss, weight, correct, labelled = sums.sum(1).unbind(1)
        ctx.mark_non_differentiable(weight, correct, labelled)
        return loss if losses is None else losses, weight, correct, labelled

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor, *_: None) -> tuple[Tensor | None, ...]:
        logits, target, class_weight, peaks, shares = ctx.saved_tensors
        rows, columns = ctx.axes
        terms, batch, classes, source_height, source_width = logits.shape
        height, width = target.shape[1:]
        logits = logits.permute(0, 1, 3, 4, 2).contiguous()
        grad = torch.zeros_like(logits, dtype=torch.float32)
        block = min(max(triton.next_power_of_2(classes), 32), MAX_CLASS_BLOCK)
        column_runs = len(columns.run_bounds) - 1
        programs = (len(rows.run_bounds) - 1) * column_runs * triton.cdiv(classes, block)
        run = max(longest_run(source_height, height), longest_run(source_width, width))
        with torch.cuda.device_of(logits):
            backward_kernel[programs, batch, terms](
                logits, target, class_weight,
                rows.low, rows.fraction, rows.run_bounds,
                columns.low, columns.fraction, columns.run_bounds,
                peaks, shares, upstream.contiguous(), grad, *ctx.sizes, column_runs,
                CLASSES=classes, BLOCK=block, RUN=run, num_warps=1, **ctx.options,
            )  # fmt: skip
        return grad.permute(0, 1, 4, 2, 3), None, None, None, None, None
