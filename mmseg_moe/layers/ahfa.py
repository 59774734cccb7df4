"""Adaptive hierarchical feature aggregation (§4.2)."""

import torch
from torch import Tensor, nn

from mmseg_moe.ops.geometry import bilinear

from .experts import Gate
from .explanation import Explanation


class LevelGate(Gate):
    """Eq. 7: a B×1×h×w weight map, from the prediction that it will weigh."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(classes, 1, 3, padding=1)
        for parameter in self.conv.parameters():
            nn.init.zeros_(parameter)

    def forward(self, prediction: Tensor) -> Tensor:
        return self.conv(prediction).sigmoid()


class _NeutralWeight(nn.Module):
    def forward(self, prediction: Tensor) -> Tensor:
        return torch.full_like(prediction[:, :1], 0.5)


class AHFA(nn.Module):
    """Merge predictions, given from fine to coarse. Without ``adaptive``, every weight is ½."""

    def __init__(
        self, classes: int, levels: int, *, adaptive: bool = True, align_corners: bool = False
    ) -> None:
        super().__init__()
        if levels < 2:
            raise ValueError(f"AHFA needs two or more levels, got {levels}")
        count = 2 * levels - 2
        gates = [LevelGate(classes) if adaptive else _NeutralWeight() for _ in range(count)]
        self.level_gates = nn.ModuleList(gates[:levels])
        self.stage_gates = nn.ModuleList(gates[levels:])
        self.align_corners = align_corners
        self.names = [f"level {level}" for level in range(levels)]

    def merge(self, fine: Tensor, fine_weight: Tensor, coarse: Tensor, weight: Tensor) -> Tensor:
        """Eq. 8 and 9: weigh, then upsample, then add."""
        upsampled = bilinear(coarse * weight, fine.shape[2:], self.align_corners)
        return fine * fine_weight + upsampled

    def forward(self, predictions: list[Tensor]) -> Explanation:
        weights = [gate(p) for gate, p in zip(self.level_gates, predictions, strict=True)]
        total = self.merge(predictions[-2], weights[-2], predictions[-1], weights[-1])
        stage_weights: list[Tensor] = []
        for level in reversed(range(len(self.stage_gates))):  # Eq. 10
            stage_weights.insert(0, self.stage_gates[level](total))
            total = self.merge(predictions[level], weights[level], total, stage_weights[0])
        return Explanation(total, predictions, weights, self.names, stage_weights)
