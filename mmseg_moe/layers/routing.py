"""A ViT that runs at half size everywhere, and at full size in the cells that a router chooses.

A cell is one patch of the half-size image, and so 2×2 patches of the full one.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from .vision_transformer import VisionTransformer, attend

# From the height and width of the grid of cells to the B×n that are chosen, and the others.
ChooseCells = Callable[[Sequence[int]], tuple[Tensor, Tensor]]
# A backbone's maps from a first look, and a function that gives better ones from a second.
Glance = tuple[tuple[Tensor, ...], Callable[[ChooseCells], tuple[Tensor, ...]]]
PATCHES_IN_A_CELL = 4


def _pick(tokens: Tensor, numbers: Tensor) -> Tensor:
    """Take B×n of B×N×… tokens."""
    starts = torch.arange(tokens.shape[0], device=tokens.device)[:, None] * tokens.shape[1]
    picked = tokens.flatten(0, 1).index_select(0, (starts + numbers).flatten())
    return picked.reshape(tokens.shape[0], -1, *tokens.shape[2:])


class CoarsePass:
    """The first pass over an image whose sides are multiples of two patches.

    Attributes:
        features: B×C×h×w, brought up to the size that a full pass gives.
    """

    def __init__(self, vit: VisionTransformer, image: Tensor, blocks: Sequence[int]) -> None:
        self.vit = vit
        self.image = image
        self.blocks = blocks
        self.keys_and_values: list[tuple[Tensor, Tensor]] = []
        coarse = vit.block_outputs(F.avg_pool2d(image, 2), blocks, self._attend_and_remember)
        self.grid = coarse.shape[1:3]
        coarse = coarse.to(self.keys_and_values[0][0].dtype)  # in bf16, it is half the memory
        self.features = F.interpolate(coarse.permute(0, 3, 1, 2), scale_factor=2, mode="bilinear")

    def _attend_and_remember(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        self.keys_and_values.append((key, value))
        return attend(query, key, value)

    def _attend_with_rest(
        self, coarse: Sequence[Tensor], rest: Tensor, query: Tensor, *fine: Tensor
    ) -> Tensor:
        """The cells that are not chosen are seen as in the first pass, and each counts as four."""
        key, value = (torch.cat([x, _pick(y, rest)], 1) for x, y in zip(fine, coarse, strict=True))
        is_coarse = torch.arange(key.shape[1], device=key.device) >= query.shape[1]
        return attend(query, key, value, is_coarse.float() * math.log(PATCHES_IN_A_CELL))

    def refine(self, choose: ChooseCells) -> Tensor:
        """Run the chosen cells at full size, and put their features in place of the coarse ones."""
        chosen, rest = choose(self.grid)
        height, width = self.grid
        numbers = torch.arange(PATCHES_IN_A_CELL * height * width, device=chosen.device)
        in_cells = numbers.reshape(height, 2, width, 2).transpose(1, 2)
        patches = in_cells.reshape(-1, PATCHES_IN_A_CELL)[chosen].flatten(1)

        special = self.vit.special_tokens
        tokens = self.vit.embeddings(self.image)
        tokens = torch.cat([tokens[:, :special], _pick(tokens, special + patches)], 1)
        rest = special + rest
        attentions = [partial(self._attend_with_rest, pair, rest) for pair in self.keys_and_values]
        fine = self.vit.encode(tokens, self.blocks, attentions)

        merged = self.features.permute(0, 2, 3, 1).flatten(1, 2)
        images = torch.arange(merged.shape[0], device=chosen.device)[:, None]
        merged = merged.index_put((images, patches), fine.to(merged.dtype))
        return merged.reshape(merged.shape[0], 2 * height, 2 * width, -1).permute(0, 3, 1, 2)
