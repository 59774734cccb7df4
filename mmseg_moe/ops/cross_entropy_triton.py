"""The CUDA back end: one program for each cell (see ``geometry.Axis``).

Gradients are added atomically, so their last bits vary from run to run.
"""

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from .geometry import Axis, on_device

CLASS_BLOCK = 32


# Triton reads annotations as kernel types, so only its compile-time arguments carry them.
@triton.jit
def _scores(logits, corners, k, classes, u, v):  # type: ignore[no-untyped-def]
    """Interpolate a pixels×classes block, with -inf past the last class."""
    real = k < classes
    top_left = tl.load(logits + corners[0] + k, mask=real, other=0.0)
    top_right = tl.load(logits + corners[1] + k, mask=real, other=0.0)
    bottom_left = tl.load(logits + corners[2] + k, mask=real, other=0.0)
    bottom_right = tl.load(logits + corners[3] + k, mask=real, other=0.0)
    top = top_left[None, :] + u * (top_right - top_left)[None, :]
    bottom = bottom_left[None, :] + u * (bottom_right - bottom_left)[None, :]
    return tl.where(real[None, :], top + v * (bottom - top), float("-inf"))


@triton.jit
def cell_kernel(  # type: ignore[no-untyped-def]
    logits, target, weight, losses, correct, grad,
    row_low, row_fraction, row_bounds, column_low, column_fraction, column_bounds,
    source_height, source_width, height, width, row_runs, column_runs,
    CLASSES: tl.constexpr, BLOCK: tl.constexpr, RUN: tl.constexpr,
    WEIGHTED: tl.constexpr, NEED_GRAD: tl.constexpr,
):  # fmt: skip
    cell = tl.program_id(0).to(tl.int64)
    column_run = cell % column_runs
    row_run = cell // column_runs % row_runs
    image = cell // column_runs // row_runs
    y0, x0 = tl.load(row_bounds + row_run), tl.load(column_bounds + column_run)
    y, x = y0 + tl.arange(0, RUN * RUN) // RUN, x0 + tl.arange(0, RUN * RUN) % RUN
    inside = (y < tl.load(row_bounds + row_run + 1)) & (x < tl.load(column_bounds + column_run + 1))
    pixel = (image * height + y) * width + x
    label = tl.load(target + pixel, mask=inside, other=-1).to(tl.int32)
    labelled = label >= 0
    v = tl.load(row_fraction + y, mask=inside, other=0.0)[:, None]
    u = tl.load(column_fraction + x, mask=inside, other=0.0)[:, None]

    row, left = tl.load(row_low + y0), tl.load(column_low + x0)
    right = tl.minimum(left + 1, source_width - 1)
    top = (image * source_height + row) * source_width
    bottom = (image * source_height + tl.minimum(row + 1, source_height - 1)) * source_width
    corners = (
        (top + left) * CLASSES,
        (top + right) * CLASSES,
        (bottom + left) * CLASSES,
        (bottom + right) * CLASSES,
    )

    peak = tl.full((RUN * RUN,), float("-inf"), tl.float32)
    total = tl.zeros((RUN * RUN,), tl.float32)
    target_score = tl.zeros((RUN * RUN,), tl.float32)
    winner = tl.zeros((RUN * RUN,), tl.int32)
    for start in range(0, CLASSES, BLOCK):
        k = start + tl.arange(0, BLOCK)
        scores = _scores(logits, corners, k, CLASSES, u, v)
        block_peak, block_winner = tl.max(scores, axis=1, return_indices=True)
        winner = tl.where(block_peak > peak, start + block_winner, winner)
        new_peak = tl.maximum(peak, block_peak)
        total = total * tl.exp(peak - new_peak) + tl.sum(tl.exp(scores - new_peak[:, None]), axis=1)
        peak = new_peak
        target_score += tl.sum(tl.where(k[None, :] == label[:, None], scores, 0.0), axis=1)
    tl.store(losses + pixel, tl.log(total) + (peak - target_score), mask=labelled)
    tl.store(correct + cell, tl.sum((winner == label).to(tl.int32), axis=0))

    if NEED_GRAD:
        share = labelled.to(tl.float32)
        if WEIGHTED:
            share = tl.load(weight + pixel, mask=labelled, other=0.0)
        for start in range(0, CLASSES, BLOCK):
            k = start + tl.arange(0, BLOCK)
            scores = _scores(logits, corners, k, CLASSES, u, v)
            probability = tl.exp(scores - peak[:, None]) / total[:, None]
            g = (probability - (k[None, :] == label[:, None]).to(tl.float32)) * share[:, None]
            real = k < CLASSES
            tl.atomic_add(grad + corners[0] + k, tl.sum(g * (1 - v) * (1 - u), axis=0), mask=real)
            tl.atomic_add(grad + corners[1] + k, tl.sum(g * (1 - v) * u, axis=0), mask=real)
            tl.atomic_add(grad + corners[2] + k, tl.sum(g * v * (1 - u), axis=0), mask=real)
            tl.atomic_add(grad + corners[3] + k, tl.sum(g * v * u, axis=0), mask=real)


def evaluate(
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None,
    rows: Axis,
    columns: Axis,
    need_grad: bool,
) -> tuple[Tensor, Tensor, Tensor | None]:
    runs = len(rows.run_bounds) - 1, len(columns.run_bounds) - 1
    cells = len(logits) * runs[0] * runs[1]
    longest = max(int(np.diff(axis.run_bounds).max()) for axis in (rows, columns))
    losses = logits.new_zeros(target.shape)
    correct = logits.new_empty(cells, dtype=torch.int32)
    grad = torch.zeros_like(logits) if need_grad else None
    tables = [
        on_device(table, logits.device)
        for axis in (rows, columns)
        for table in (axis.low, axis.fraction, axis.run_bounds)
    ]
    with torch.cuda.device_of(logits):
        cell_kernel[(cells,)](
            logits, target, weight, losses, correct, grad, *tables,
            *logits.shape[1:3], *target.shape[1:], *runs,
            CLASSES=logits.shape[3], BLOCK=CLASS_BLOCK, RUN=triton.next_power_of_2(max(longest, 2)),
            WEIGHTED=weight is not None, NEED_GRAD=need_grad,
        )  # fmt: skip
    return losses, correct.sum(), grad
