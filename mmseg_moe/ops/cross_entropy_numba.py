"""The CPU back end: one output row at a time, with SIMD lanes across the classes.

A pixel's work stays in the first-level cache, and is the same at any ratio and for any logits.
"""

import math
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from .geometry import bilinear_axis
from .vectors import WIDTH, filled, largest, load, maximum, store, to_exponent, total

F32 = np.float32
U64 = np.uint64
ABSENT = -1e38  # the logit of the classes that fill the last vector
BLOCK = 8  # pixels that go through each pass together, so that their latencies overlap
OPTIONS: dict[str, Any] = {"cache": True, "fastmath": {"contract"}, "error_model": "numpy"}
try:
    numba.njit(**OPTIONS)(lambda: None)
except RuntimeError:  # Numba has nowhere to write, so it compiles in each process
    OPTIONS["cache"] = False


@numba.njit(inline="always", **OPTIONS)
def _exp(x: Any) -> Any:
    """exp(x) for a vector of x up to 0, to about 2e-7."""
    x = maximum(-60.0, x)  # clear of denormals, which are slow
    rounder = 1.5 * 2**23 + 127  # adding it rounds to an integer and adds the exponent bias
    biased = x * (1 / math.log(2)) + rounder
    r = x - (biased - rounder) * math.log(2)
    series = (r * 0.008290272 + 0.041898161) * r + 0.166676381  # a minimax fit
    return (((series * r + 0.499991478) * r + 0.999999706) * r + 1.0) * to_exponent(biased)


@numba.njit(inline="always", **OPTIONS)
def _log(x: Any) -> Any:
    """Unlike libm's, it vectorises: x is 2ⁿ·m, and log(m) is a series in (m-1)/(m+1)."""
    n = np.int32(F32(x * F32(math.sqrt(2))).view(np.int32) >> 23) - np.int32(127)
    m = x * np.int32((np.int32(127) - n) << 23).view(F32)
    s = (m - F32(1)) / (m + F32(1))
    q = s * s
    series = ((F32(2 / 7) * q + F32(2 / 5)) * q + F32(2 / 3)) * q + F32(2)
    return F32(n) * F32(math.log(2)) + s * series


@numba.njit(inline="always", **OPTIONS)
def _aligned(size: int) -> Any:
    spare = np.zeros(size + WIDTH, F32)
    return spare[-(np.int64(spare.ctypes.data) // 4) % WIDTH :][:size]


@numba.njit(**OPTIONS)
def _pad(source: Any, padded: Any, stride: int) -> None:
    """From w×K to whole vectors."""
    for x in range(len(source)):
        for k in range(source.shape[1]):
            padded[U64(x * stride + k)] = source[x, k]


@numba.njit(**OPTIONS)
def _drain(padded: Any, grad: Any, stride: int) -> None:
    for x in range(len(grad)):
        for k in range(grad.shape[1]):
            grad[x, k] += padded[U64(x * stride + k)]
    padded[:] = 0


@numba.njit(**OPTIONS)
def _row(
    line: Any, line_grad: Any, labels: Any, weight: Any, columns: Any, losses: Any, room: Any
) -> int:
    """One output row, from logits that are already interpolated to its height."""
    scores, exps, peaks, sums = room
    stride = len(scores) // BLOCK
    correct = 0
    low = columns.low
    high = columns.high
    fraction = columns.fraction
    for first in range(0, len(labels), BLOCK):
        used = min(BLOCK, len(labels) - first)
        for n in range(used):
            x = U64(first + n)
            peak = filled(-np.inf)
            left = low[x] * stride
            right = high[x] * stride
            u = fraction[x]
            for k in range(0, stride, WIDTH):
                start = load(line, left + k)
                score = start + (load(line, right + k) - start) * u
                store(scores, n * stride + k, score)
                peak = maximum(score, peak)
            peaks[U64(n)] = largest(peak)
        for n in range(used):
            shift = peaks[U64(n)]
            terms = filled(0.0)
            for k in range(n * stride, (n + 1) * stride, WIDTH):
                term = _exp(load(scores, k) - shift)
                store(exps, k, term)
                terms = terms + term
            sums[U64(first + n)] = total(terms)
        for n in range(used):
            x = U64(first + n)
            if labels[x] < 0:
                continue
            true = n * stride + labels[x]
            losses[x] = behind = peaks[U64(n)] - scores[U64(true)]
            correct += behind == 0
            if sums[x] >= 2 and behind == 0:  # an earlier class may tie with it
                tied = False
                for k in range(n * stride, true):
                    tied |= scores[U64(k)] == peaks[U64(n)]
                correct -= tied
            if len(line_grad):
                share = (weight[x] if len(weight) else F32(1)) / sums[x]
                left = low[x] * stride
                right = high[x] * stride
                far = share * fraction[x]
                for k in range(0, stride, WIDTH):
                    term = load(exps, n * stride + k)
                    store(line_grad, left + k, load(line_grad, left + k) + term * (share - far))
                    store(line_grad, right + k, load(line_grad, right + k) + term * far)
    for at in range(len(labels)):
        losses[at] = losses[at] + _log(sums[at]) if labels[at] >= 0 else F32(0)
    # Apart from the loop above, whose vector loads would wait for these scalar stores.
    for at in range(len(labels) if len(line_grad) else 0):
        if labels[at] >= 0:
            share = weight[at] if len(weight) else F32(1)
            line_grad[U64(low[at] * stride + labels[at])] -= share - share * fraction[at]
            line_grad[U64(high[at] * stride + labels[at])] -= share * fraction[at]
    return correct


@numba.njit(**OPTIONS)
def _rows(given: Any, rows: Any, columns: Any, span: Any, losses: Any, grad: Any, seam: Any) -> int:
    """Output rows ``span[0]`` to ``span[1]`` of the batch. An empty ``grad`` means skip it.

    The logits and ``grad`` are (B·h)×w×K, and ``rows`` indexes them; the others are (B·H)×W.
    The first two rows of the gradient go to ``seam``, since the span before may share them.
    """
    logits, target, weight = given
    stride = -(-logits.shape[2] // WIDTH) * WIDTH
    size = logits.shape[1] * stride
    correct = 0
    grad_size = size if len(grad) else 0
    top = _aligned(size)
    bottom = _aligned(size)
    line = _aligned(size)
    top_grad = _aligned(grad_size)
    bottom_grad = _aligned(grad_size)
    line_grad = _aligned(grad_size)
    block = BLOCK * stride
    room = _aligned(block), _aligned(block), _aligned(BLOCK), _aligned(target.shape[1])
    top[:] = ABSENT
    bottom[:] = ABSENT
    first = rows.low[span[0]]
    shared = rows.high[span[0]]
    carried = False
    for y in range(span[0], span[1]):
        low = rows.low[y]
        high = rows.high[y]
        v = rows.fraction[y]
        if y == span[0] or low != rows.low[y - 1]:
            if not carried:
                _pad(logits[low], top, stride)
            _pad(logits[high], bottom, stride)
        for at in range(0, size, WIDTH):
            store(line, at, load(top, at) + (load(bottom, at) - load(top, at)) * v)
        correct += _row(line, line_grad, target[y], weight[y], columns, losses[y], room)
        for at in range(0, grad_size, WIDTH):
            part = load(line_grad, at)
            store(top_grad, at, load(top_grad, at) + part * (F32(1) - v))
            store(bottom_grad, at, load(bottom_grad, at) + part * v)
            store(line_grad, at, filled(0.0))

        following = rows.low[y + 1] if y + 1 < span[1] else -1
        if following == low:
            continue
        carried = following == high  # this bottom row is the next top row
        if grad_size:
            _drain(top_grad, seam[low - first] if low <= shared else grad[low], stride)
        if carried:
            top, bottom, top_grad, bottom_grad = bottom, top, bottom_grad, top_grad
        elif grad_size:
            _drain(bottom_grad, seam[high - first] if high <= shared else grad[high], stride)
    return correct


@numba.njit(parallel=True, **OPTIONS)
def _all_rows(
    given: Any, rows: Any, columns: Any, spans: Any, losses: Any, grad: Any, seams: Any
) -> int:
    correct = 0
    for task in numba.prange(len(seams)):
        correct += _rows(given, rows, columns, spans[task:], losses, grad, seams[task])
    return correct


def evaluate(
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None,
    align_corners: bool,
    need_grad: bool,
) -> tuple[Tensor, Tensor, Tensor | None]:
    if logits.device.type != "cpu":
        raise ValueError("The numba back end runs on the CPU only")
    batch, height, width, classes = logits.shape
    rows = bilinear_axis(height, target.shape[1], align_corners)
    columns = bilinear_axis(width, target.shape[2], align_corners)
    tops = height * np.arange(batch)[:, None]  # the batch as one tall image
    rows = rows._replace(low=(tops + rows.low).ravel(), high=(tops + rows.high).ravel())
    rows = rows._replace(fraction=np.tile(rows.fraction, batch))
    threads = torch.get_num_threads()
    count = len(rows.low)
    tasks = min(threads, count)
    spans = np.arange(tasks + 1) * count // tasks
    losses = logits.new_zeros(target.shape)
    grad = logits.new_zeros(batch * height if need_grad else 0, width, classes)
    seams = logits.new_zeros(tasks, 2, width, classes)
    weight = logits.new_empty(batch, target.shape[1], 0) if weight is None else weight.detach()

    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    *given, written = (part.flatten(0, 1).numpy() for part in (logits, target, weight, losses))
    correct = _all_rows(tuple(given), rows, columns, spans, written, grad.numpy(), seams.numpy())
    if torch.get_num_threads() != threads:  # Numba's start-up resets a shared OpenMP runtime
        torch.set_num_threads(threads)
    if not need_grad:
        return losses, torch.tensor(correct), None
    for seam, low, high in zip(seams, rows.low[spans[:-1]], rows.high[spans[:-1]], strict=True):
        grad[low : high + 1] += seam[: high + 1 - low]
    return losses, torch.tensor(correct), grad.view(logits.shape)
