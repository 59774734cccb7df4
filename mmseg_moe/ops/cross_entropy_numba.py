"""The CPU back end.

SIMD lanes run across cells (see ``geometry.Axis``), not across classes or pixels. The loops over
classes then need no gather, and every lane is busy at any class count and any ratio.

Down a cell's column the logits are linear, so their exponentials are a geometric series: one
multiplication a pixel. Where a step is uneven or a slope is steep, each is computed afresh.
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
# With `_exp` clamped at -60, a series this steep stays accurate and clear of denormals.
STEEPEST = 20
F32, U64 = np.float32, np.uint64
# Only fused multiply-add: full fast-math would hide NaN from gradient scalers.
OPTIONS: dict[str, Any] = {"cache": True, "fastmath": {"contract"}, "error_model": "numpy"}
try:
    numba.njit(**OPTIONS)(lambda: None)
except RuntimeError:  # Numba has nowhere to write, so it compiles in each process
    OPTIONS["cache"] = False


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
    """exp(x) for x up to 80, to about 2e-7. Unlike libm's, it vectorises."""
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
    """log(x), likewise: x is 2ⁿ·m, and log(m) is a series in (m-1)/(m+1)."""
    n = np.int32(F32(x * F32(math.sqrt(2))).view(np.int32) >> 23) - np.int32(127)
    m = x * np.int32((np.int32(127) - n) << 23).view(F32)
    s = (m - F32(1)) / (m + F32(1))
    q = s * s
    series = ((F32(2 / 7) * q + F32(2 / 5)) * q + F32(2 / 3)) * q + F32(2)
    return F32(n) * F32(math.log(2)) + s * series


@numba.njit(**OPTIONS)
def _start_series(line: Any, v: Any, dv: Any, shift: Any, exps: Any, ratio: Any) -> None:
    """Set ``exps`` to one step before exp(line[0] + v·line[1] - shift), and ``ratio`` to a step."""
    shift[:] = -np.inf
    for k in range(line.shape[1]):
        for n in range(LANES):
            score = line[0, k, n] + (v[n] - dv[n]) * line[1, k, n]
            exps[k, n] = score
            shift[n] = max(shift[n], score)
    for k in range(line.shape[1]):
        for n in range(LANES):
            exps[k, n] = _exp(exps[k, n] - shift[n])
        for n in range(LANES):
            ratio[k, n] = _exp(dv[n] * line[1, k, n])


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
    exps = np.zeros((classes + -classes % 3, LANES), F32)
    ratio = np.zeros_like(exps)
    dv, shift = np.zeros(LANES, F32), np.zeros(LANES, F32)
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
        tallest, series, steep = 0, True, 0
        for n in range(used):
            rest, run = divmod(first + n, column_runs)
            x0[n], x1[n] = columns.run_bounds[run], columns.run_bounds[run + 1]
            image[n], run = divmod(rest, row_runs)
            y0[n], y1[n] = rows.run_bounds[run], rows.run_bounds[run + 1]
            origin[n] = (image[n] * height + y0[n]) * width + x0[n]
            tallest = max(tallest, y1[n] - y0[n])
            dv[n] = (down[y1[n] - 1] - down[y0[n]]) / max(y1[n] - y0[n] - 1, 1)
            for y in range(y0[n], y1[n]):
                series &= abs(down[y0[n]] + (y - y0[n]) * dv[n] - down[y]) < 4e-6
            top, bottom = logits[image[n], rows.low[y0[n]]], logits[image[n], rows.high[y0[n]]]
            left, right = columns.low[x0[n]], columns.high[x0[n]]
            for k in range(classes):
                top_slope = top[right, k] - top[left, k]
                corner[0, k, n] = top[left, k]
                corner[1, k, n] = top_slope
                corner[2, k, n] = bottom[left, k] - top[left, k]
                corner[3, k, n] = bottom[right, k] - bottom[left, k] - top_slope
        corner_grad[:] = 0
        for k in range(classes):
            for n in range(LANES):
                slope, change = corner[2, k, n], corner[3, k, n]
                steep += not max(abs(slope), abs(slope + change)) <= STEEPEST
        series &= not steep and tallest > 2 and tallest * dv[:used].max() < 1.3

        for dx in range((x1[:used] - x0[:used]).max()):
            for n in range(used):
                u[n] = columns.fraction[min(x0[n] + dx, x1[n] - 1)]
            for k in range(classes):
                for n in range(LANES):
                    line[0, k, n] = corner[0, k, n] + u[n] * corner[1, k, n]
                    line[1, k, n] = corner[2, k, n] + u[n] * corner[3, k, n]
            line_grad[:] = 0
            if series:
                for n in range(used):
                    v[n] = down[y0[n]]
                _start_series(line, v, dv, shift, exps, ratio)

            for dy in range(tallest):
                step = dy * width + dx
                for n in range(LANES):
                    label[n], winner[n], peak[n], total[n], share[n] = -1, 0, -np.inf, 0, 0
                for n in range(used):
                    if y0[n] + dy < y1[n] and x0[n] + dx < x1[n]:
                        label[n], v[n] = target[U64(origin[n] + step)], down[U64(y0[n] + dy)]

                if series:
                    for third in range(len(exps) // 3):  # three at once, for fewer stores
                        k = 3 * third
                        for n in range(LANES):
                            sum_, best, index = total[n], peak[n], winner[n]
                            for j in range(3):
                                term = exps[k + j, n] * ratio[k + j, n]
                                exps[k + j, n] = term
                                index = max(index, np.int32(k + j if term > best else 0))
                                sum_, best = sum_ + term, max(best, term)
                            total[n], peak[n], winner[n] = sum_, best, index
                else:
                    for k in range(classes):
                        for n in range(LANES):
                            score = line[0, k, n] + v[n] * line[1, k, n]
                            exps[k, n] = score
                            # Not a conditional store, which is slow on AMD.
                            winner[n] = max(winner[n], np.int32(k if score > peak[n] else 0))
                            peak[n] = max(peak[n], score)
                    for k in range(classes):
                        for n in range(LANES):
                            exps[k, n] = _exp(exps[k, n] - peak[n])
                            total[n] += exps[k, n]
                    for n in range(LANES):
                        shift[n] = peak[n]

                for n in range(LANES):
                    log_total[n], inverse[n] = _log(total[n]), F32(1) / total[n]
                    correct += winner[n] == label[n]
                for n in range(used):
                    if label[n] >= 0:
                        true, pixel = U64(label[n]), U64(origin[n] + step)
                        score = line[0, true, n] + v[n] * line[1, true, n]
                        loss = log_total[n] + (shift[n] - score)
                        losses[pixel] = F32(0) if loss < 0 else loss  # by rounding
                        share[n] = weight[pixel] * inverse[n] if weighted else inverse[n]
                        line_grad[0, true, n] -= share[n] * total[n]
                        line_grad[1, true, n] -= share[n] * total[n] * v[n]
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
