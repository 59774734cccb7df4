"""The CPU back end.

SIMD lanes run across cells (see ``geometry.Axis``), not across classes or pixels. The loops over
classes then need no gather, and every lane is busy at any class count and any ratio.
"""

import math
from typing import Any

import numba
import numpy as np
import torch
from numba.extending import intrinsic
from torch import Tensor

from .geometry import Axis

LANES = 64
F32, U64 = np.float32, np.uint64
# Only fused multiply-add: full fast-math would hide NaN from gradient scalers.
OPTIONS: dict[str, Any] = {"cache": True, "fastmath": {"contract"}, "error_model": "numpy"}


@intrinsic
def _power_of_two(context: Any, biased: Any) -> Any:
    """Move the low bits of a float's mantissa into its exponent."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        integer = context.get_value_type(numba.int32)
        shifted = builder.shl(builder.bitcast(arguments[0], integer), integer(23))
        return builder.bitcast(shifted, context.get_value_type(numba.float32))

    return numba.float32(numba.float32), generate


@numba.njit(inline="always", **OPTIONS)
def _exp(x: Any) -> Any:
    """exp(x) for x <= 0, to about 2e-7. Unlike libm's, it vectorises."""
    x = F32(-60) if x < F32(-60) else x  # clear of denormals, which are slow
    rounder = F32(1.5 * 2**23 + 127)  # adding it rounds to an integer and adds the exponent bias
    biased = x * F32(1 / math.log(2)) + rounder
    r = x - (biased - rounder) * F32(math.log(2))
    series = F32(1 / 720) * r + F32(1 / 120)
    series = (series * r + F32(1 / 24)) * r + F32(1 / 6)
    series = ((series * r + F32(1 / 2)) * r + F32(1)) * r + F32(1)
    return series * _power_of_two(biased)  # type: ignore[call-arg]


@numba.njit(inline="always", **OPTIONS)
def _log(x: Any) -> Any:
    """log(x) for x near 1 or above, likewise: x is 2ⁿ·m, and log(m) is a series in (m-1)/(m+1)."""
    n = np.int32(F32(x * F32(math.sqrt(2))).view(np.int32) >> 23) - np.int32(127)
    m = x * np.int32((np.int32(127) - n) << 23).view(F32)
    s = (m - F32(1)) / (m + F32(1))
    q = s * s
    series = ((F32(2 / 7) * q + F32(2 / 5)) * q + F32(2 / 3)) * q + F32(2)
    return F32(n) * F32(math.log(2)) + s * series


@numba.njit(**OPTIONS)
def _cells(
    logits: Any,
    target: Any,
    weight: Any,
    rows: Any,
    columns: Any,
    span: Any,
    losses: Any,
    grad: Any,
) -> int:
    """Evaluate the cells ``span[0]`` to ``span[1]``. ``grad`` is (B·h)×w×K; empty means skip."""
    classes, source_height = logits.shape[3], logits.shape[1]
    row_runs, column_runs = len(rows.run_bounds) - 1, len(columns.run_bounds) - 1
    weighted, need_grad = weight.size > 0, grad.size > 0
    # The loops over pixels are scalar, so they get flat arrays and unsigned indices: no checks.
    height, width, down = target.shape[1], target.shape[2], rows.fraction
    target, weight, losses = target.reshape(-1), weight.reshape(-1), losses.reshape(-1)

    # A cell's logits are corner[0] + u·corner[1] + v·(corner[2] + u·corner[3]), and
    # line[0] + v·line[1] down one of its columns.
    corner = np.zeros((4, classes, LANES), F32)
    corner_grad = np.zeros((4, classes, LANES), F32)
    line = np.zeros((2, classes, LANES), F32)
    line_grad = np.zeros((2, classes, LANES), F32)
    exps = np.zeros((classes, LANES), F32)
    u, v = np.zeros(LANES, F32), np.zeros(LANES, F32)
    peak, total, share = np.zeros(LANES, F32), np.zeros(LANES, F32), np.zeros(LANES, F32)
    winner, label = np.zeros(LANES, np.int32), np.zeros(LANES, np.int32)
    image = np.zeros(LANES, np.int64)
    y0, y1 = np.zeros(LANES, np.int64), np.zeros(LANES, np.int64)
    x0, x1 = np.zeros(LANES, np.int64), np.zeros(LANES, np.int64)
    origin = np.zeros(LANES, np.int64)
    log_total, inverse = np.zeros(LANES, F32), np.zeros(LANES, F32)
    correct = 0

    for first in range(span[0], span[1], LANES):
        used = min(LANES, span[1] - first)
        for n in range(used):
            rest, run = divmod(first + n, column_runs)
            x0[n], x1[n] = columns.run_bounds[run], columns.run_bounds[run + 1]
            image[n], run = divmod(rest, row_runs)
            y0[n], y1[n] = rows.run_bounds[run], rows.run_bounds[run + 1]
            origin[n] = (image[n] * height + y0[n]) * width + x0[n]
            top, bottom = logits[image[n], rows.low[y0[n]]], logits[image[n], rows.high[y0[n]]]
            left, right = columns.low[x0[n]], columns.high[x0[n]]
            for k in range(classes):
                top_slope = top[right, k] - top[left, k]
                corner[0, k, n] = top[left, k]
                corner[1, k, n] = top_slope
                corner[2, k, n] = bottom[left, k] - top[left, k]
                corner[3, k, n] = bottom[right, k] - bottom[left, k] - top_slope
        corner_grad[:] = 0

        for dx in range((x1[:used] - x0[:used]).max()):
            for n in range(used):
                u[n] = columns.fraction[min(x0[n] + dx, x1[n] - 1)]
            for k in range(classes):
                for n in range(LANES):
                    line[0, k, n] = corner[0, k, n] + u[n] * corner[1, k, n]
                    line[1, k, n] = corner[2, k, n] + u[n] * corner[3, k, n]
            line_grad[:] = 0

            for dy in range((y1[:used] - y0[:used]).max()):
                step = dy * width + dx
                for n in range(LANES):
                    label[n], winner[n], peak[n], total[n], share[n] = -1, 0, -np.inf, 0, 0
                for n in range(used):
                    if y0[n] + dy < y1[n] and x0[n] + dx < x1[n]:
                        label[n], v[n] = target[U64(origin[n] + step)], down[U64(y0[n] + dy)]

                for k in range(classes):
                    for n in range(LANES):
                        score = line[0, k, n] + v[n] * line[1, k, n]
                        exps[k, n] = score
                        higher = score > peak[n]
                        winner[n] = np.int32(k) if higher else winner[n]
                        peak[n] = score if higher else peak[n]
                for k in range(classes):
                    for n in range(LANES):
                        exps[k, n] = _exp(exps[k, n] - peak[n])
                        total[n] += exps[k, n]

                for n in range(LANES):
                    log_total[n], inverse[n] = _log(total[n]), F32(1) / total[n]
                    correct += winner[n] == label[n]
                for n in range(used):
                    if label[n] >= 0:
                        true, pixel = U64(label[n]), U64(origin[n] + step)
                        score = line[0, true, n] + v[n] * line[1, true, n]
                        losses[pixel] = log_total[n] + (peak[n] - score)
                        share[n] = weight[pixel] * inverse[n] if weighted else inverse[n]
                        exps[true, n] -= total[n]
                if need_grad:
                    for k in range(classes):
                        for n in range(LANES):
                            score_grad = exps[k, n] * share[n]
                            line_grad[0, k, n] += score_grad
                            line_grad[1, k, n] += score_grad * v[n]

            if need_grad:
                for side in range(2):
                    for k in range(classes):
                        for n in range(LANES):
                            corner_grad[2 * side, k, n] += line_grad[side, k, n]
                            corner_grad[2 * side + 1, k, n] += line_grad[side, k, n] * u[n]

        for n in range(used if need_grad else 0):
            top = grad[image[n] * source_height + rows.low[y0[n]]]
            bottom = grad[image[n] * source_height + rows.high[y0[n]]]
            left, right = columns.low[x0[n]], columns.high[x0[n]]
            for k in range(classes):
                both = corner_grad[3, k, n]
                top_right, bottom_left = corner_grad[1, k, n] - both, corner_grad[2, k, n] - both
                top[left, k] += corner_grad[0, k, n] - top_right - bottom_left - both
                top[right, k] += top_right
                bottom[left, k] += bottom_left
                bottom[right, k] += both
    return correct


@numba.njit(parallel=True, **OPTIONS)
def _all_cells(
    logits: Any,
    target: Any,
    weight: Any,
    rows: Any,
    columns: Any,
    spans: Any,
    losses: Any,
    grad: Any,
) -> int:
    correct = 0
    for task in numba.prange(len(spans) - 1):
        # Neighbouring tasks share at most two rows of logits. Each task writes two rows further
        # down than the one before, so that no two write to the same place.
        own_grad = grad[2 * task :]
        correct += _cells(logits, target, weight, rows, columns, spans[task:], losses, own_grad)
    return correct


def _fold_tasks(shifted: Tensor, spans: np.ndarray, rows: Axis, columns: Axis) -> None:
    """Move each task's rows of the gradient back up to where they belong."""
    row_runs, column_runs = len(rows.run_bounds) - 1, len(columns.run_bounds) - 1
    source_height = (len(shifted) - 2 * (len(spans) - 1)) * row_runs * column_runs // spans[-1]

    def source_row(cell: int, side: np.ndarray) -> int:
        image, run = divmod(cell // column_runs, row_runs)
        return int(image * source_height + side[rows.run_bounds[run]])

    for task in range(1, len(spans) - 1):
        start, stop = source_row(spans[task], rows.low), source_row(spans[task + 1] - 1, rows.high)
        written = shifted[start + 2 * task : stop + 1 + 2 * task]
        part = written.clone()
        written.zero_()
        shifted[start : stop + 1] += part


def evaluate(
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None,
    rows: Axis,
    columns: Axis,
    need_grad: bool,
) -> tuple[Tensor, Tensor, Tensor | None]:
    if logits.device.type != "cpu":
        raise ValueError("The numba back end runs on the CPU only")
    batch, height, width, classes = logits.shape
    cells = batch * (len(rows.run_bounds) - 1) * (len(columns.run_bounds) - 1)
    threads = torch.get_num_threads()
    tasks = min(threads, cells)
    spans = np.arange(tasks + 1) * cells // tasks
    losses = logits.new_zeros(target.shape)
    grad = logits.new_zeros(batch * height + 2 * tasks if need_grad else 0, width, classes)
    weight = logits.new_empty(0, 0, 0) if weight is None else weight.detach()

    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    arrays = logits.numpy(), target.numpy(), weight.numpy()
    correct = _all_cells(*arrays, rows, columns, spans, losses.numpy(), grad.numpy())
    if torch.get_num_threads() != threads:  # Numba's start-up resets a shared OpenMP runtime
        torch.set_num_threads(threads)
    if not need_grad:
        return losses, torch.tensor(correct), None
    _fold_tasks(grad, spans, rows, columns)
    return losses, torch.tensor(correct), grad[: batch * height].view(logits.shape)
