"""Winograd's F(4×4, 3×3) convolution, which takes a quarter of the multiplications.

With the matrices of Lavin and Gray, *Fast Algorithms for Convolutional Neural Networks*, a 6×6
input tile x and a filter w give the 4×4 output tile Aᵀ[(GwGᵀ) ⊙ (BᵀxB)]A.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def _on_both_axes(rows: list[list[float]]) -> Tensor:
    matrix = torch.tensor(rows, dtype=torch.float32, device="cpu")
    return torch.kron(matrix, matrix)


# fmt: off
BT = _on_both_axes([
    [4, 0, -5, 0, 1, 0], [0, -4, -4, 1, 1, 0], [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0], [0, 2, -1, -2, 1, 0], [0, 4, 0, -5, 0, 1],
])
G = _on_both_axes([
    [1 / 4, 0, 0], [-1 / 6, -1 / 6, -1 / 6], [-1 / 6, 1 / 6, -1 / 6],
    [1 / 24, 1 / 12, 1 / 6], [1 / 24, -1 / 12, 1 / 6], [0, 0, 1],
])
AT = _on_both_axes([
    [1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1],
])
# fmt: on


def covered(length: int, rate: int) -> int:
    """The length that whole tiles cover. A dilated convolution is rate² interleaved plain ones."""
    return length + -length % (4 * rate)


def _tiles(x: Tensor, rate: int, halo: int) -> Tensor:
    """B×C×H×W to (places in a tile) × (tiles · C)."""
    batch, channels, height, width = x.shape
    rows, columns, margin = covered(height, rate), covered(width, rate), halo * rate
    padding = 0, 0, margin, columns - width + margin, margin, rows - height + margin
    x = F.pad(x.permute(0, 2, 3, 1), padding)
    image, row, column, channel = x.stride()
    side, span = 4 + 2 * halo, 4 * rate
    return x.as_strided(
        (side, side, batch, rows // span, rate, columns // span, rate, channels),
        (row * rate, column * rate, image, row * span, row, column * span, column, channel),
    ).reshape(side * side, -1)


def _image(products: Tensor, rate: int, like: Tensor) -> Tensor:
    batch, _, height, width = like.shape
    rows, columns, span = covered(height, rate), covered(width, rate), 4 * rate
    tiles = (AT @ products.flatten(1)).view(
        4, 4, batch, rows // span, rate, columns // span, rate, -1
    )
    whole = tiles.permute(2, 3, 0, 4, 5, 1, 6, 7).reshape(batch, rows, columns, -1)
    # Not a view, which autograd would forbid the next layer to change in place.
    return whole[:, :height, :width].permute(0, 3, 1, 2).clone(memory_format=torch.channels_last)


class WinogradConv(torch.autograd.Function):
    """``conv2d(x, weight, padding=rate, dilation=rate)`` for 3×3 filters, in fp32 on the CPU."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, rate: int) -> Tensor:
        outputs, inputs = weight.shape[:2]
        tiles = (BT @ _tiles(x, rate, 1)).view(36, -1, inputs)
        taps = weight.permute(2, 3, 0, 1).reshape(9, -1)
        ctx.save_for_backward(tiles, taps)
        ctx.rate = rate
        return _image(tiles @ (G @ taps).view(36, outputs, inputs).mT, rate, x)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor, None]:
        tiles, taps = ctx.saved_tensors
        rate, outputs, inputs, grad_x = ctx.rate, grad.shape[1], tiles.shape[2], None
        if ctx.needs_input_grad[0]:
            mirrored = (G.flip(1) @ taps).view(36, outputs, inputs)
            grad_x = _image(
                (BT @ _tiles(grad, rate, 1)).view(36, -1, outputs) @ mirrored, rate, grad
            )
        products = (AT.T @ _tiles(grad, rate, 0)).view(36, -1, outputs).mT @ tiles
        grad_weight = (G.T @ products.flatten(1)).view(3, 3, outputs, inputs)
        return grad_x, grad_weight.permute(2, 3, 0, 1), None
