"""3×3 convolutions with fewer multiplications, for CPUs that must train in fp32."""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .winograd import WinogradConv, covered

Window = tuple[slice, slice]


def _taps_inside(height: int, width: int, rate: int) -> Iterator[tuple[int, int, Window, Window]]:
    """Each tap, with the inputs that it reads and the outputs that it adds to."""

    def overlap(length: int, shift: int) -> slice:
        return slice(max(shift, 0), length + min(shift, 0))

    for row, column in product(range(3), repeat=2):
        down, right = (row - 1) * rate, (column - 1) * rate
        if abs(down) < height and abs(right) < width:
            reads = overlap(height, down), overlap(width, right)
            yield row, column, reads, (overlap(height, -down), overlap(width, -right))


def _sum_of_taps(x: Tensor, taps: Tensor, rate: int) -> Tensor:
    """H×W×B×C inputs and 3×3×C×O filters to B×O×H×W. In that order, a window needs no copy."""
    total = x.new_zeros(*x.shape[:3], taps.shape[3])
    for row, column, reads, writes in _taps_inside(x.shape[0], x.shape[1], rate):
        window = x[reads].flatten(1, 2)
        total[writes].flatten(1, 2).baddbmm_(window, taps[row, column].expand(len(window), -1, -1))
    return total.permute(2, 3, 0, 1).clone(memory_format=torch.channels_last)


class UnpaddedConv(torch.autograd.Function):
    """The same convolution as ``WinogradConv``, by skipping the taps that fall on padding."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, rate: int) -> Tensor:
        x, taps = x.permute(2, 3, 0, 1).contiguous(), weight.permute(2, 3, 1, 0).contiguous()
        ctx.save_for_backward(x, taps)
        ctx.rate = rate
        return _sum_of_taps(x, taps, rate)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        x, taps = ctx.saved_tensors
        grad, grad_taps = grad.permute(2, 3, 0, 1).contiguous(), torch.zeros_like(taps)
        for row, column, reads, writes in _taps_inside(x.shape[0], x.shape[1], ctx.rate):
            grad_taps[row, column].addbmm_(x[reads].flatten(1, 2).mT, grad[writes].flatten(1, 2))
        grad_x = _sum_of_taps(grad, taps.flip(0, 1).mT, ctx.rate)
        return grad_x, grad_taps.permute(3, 2, 0, 1), None


def cheapest(x: Tensor, weight: Tensor, rate: int) -> Callable | None:
    """The method with the lowest estimated time, as a share of torch's. None is torch's own."""
    batch, inputs, height, width = x.shape
    if min(inputs, len(weight)) < 32:
        return None
    tiles = batch * covered(height, rate) * covered(width, rate) / 16
    # Beside the products, Winograd transforms every tile's channels and every filter.
    per_tile = 0.25 + 12 / inputs + 12 / len(weight) + 10 / tiles
    inside = (1 - 2 * min(rate / height, 1) / 3) * (1 - 2 * min(rate / width, 1) / 3)
    shares: dict[Callable | None, float] = {
        None: 0.85,
        WinogradConv.apply: per_tile * 16 * tiles / (batch * height * width),
        UnpaddedConv.apply: 1.1 * inside,
    }
    return min(shares, key=shares.__getitem__)


class CheapConvolutions(TorchFunctionMode):
    """Inside this context, fp32 3×3 convolutions on the CPU take the cheapest method.

    Results agree with torch's to about 1e-5 of their largest value.
    """

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        if func is torch.conv2d and len(args) == 7:  # as nn.Conv2d calls it
            x, weight, bias, stride, padding, dilation, groups = args
            if (
                x.is_cpu
                and x.dtype == torch.float32
                and x.dim() == 4
                and x.numel()
                and weight.shape[1:] == (x.shape[1], 3, 3)
                and (stride, groups) == ((1, 1), 1)
                and isinstance(dilation, tuple)
                and padding == dilation == (dilation[0], dilation[0])
                and (method := cheapest(x, weight, dilation[0]))
            ):
                result = method(x, weight, dilation[0])
                return result if bias is None else result + bias.view(-1, 1, 1)
        return func(*args, **(kwargs or {}))
