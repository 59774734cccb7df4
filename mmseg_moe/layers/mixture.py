"""The convolutional mixture of experts of MoE-SPNet (§4.1)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from .experts import BlockFactory, DilatedExpert, ImageExpert, SoftmaxGate, plain_block
from .explanation import Explanation


def mix(predictions: Sequence[Tensor], weights: Sequence[Tensor]) -> Tensor:
    """Eq. 5."""
    total = predictions[0] * weights[0]
    for prediction, weight in zip(predictions[1:], weights[1:], strict=True):
        total = total + prediction * weight
    return total


class MixtureOfExperts(nn.Module):
    """Experts on one feature map, and a gate that weighs them at each position."""

    def __init__(
        self,
        in_channels: int,
        channels: int,
        classes: int,
        *,
        dilations: Sequence[int],
        gate: str | None,
        gate_channels: int | None = None,
        reduce_channels: int | None = None,
        image_expert: bool = False,
        dropout: float = 0.0,
        block: BlockFactory = plain_block,
    ) -> None:
        super().__init__()
        if not dilations or min(dilations) < 1:
            raise ValueError(f"dilations must be one or more positive rates, got {dilations}")
        self.reduce: nn.Module = nn.Identity()
        if reduce_channels is not None:
            self.reduce = block(in_channels, reduce_channels, 1, 1)
            in_channels = reduce_channels
        sizes = in_channels, channels, classes
        self.experts = nn.ModuleList(
            DilatedExpert(*sizes, dilation=rate, dropout=dropout, block=block) for rate in dilations
        )
        self.names = [f"rate {rate}" for rate in dilations]
        if image_expert:
            self.experts.append(ImageExpert(*sizes, dropout=dropout, block=block))
            self.names.append("whole image")

        count = len(self.experts)
        input_and_hidden_widths = {
            "prediction": (count * classes, 32),
            "expert_features": (count * channels, 512),
            "common_features": (in_channels, 512),
        }
        self.gate_input = gate
        self.gate: SoftmaxGate | None = None
        if gate is not None:
            if gate not in input_and_hidden_widths:
                choices = [*input_and_hidden_widths, None]
                raise ValueError(f"gate must be one of {choices}, got {gate!r}")
            width, hidden = input_and_hidden_widths[gate]
            self.gate = SoftmaxGate(width, gate_channels or hidden, count)

    def forward(self, x: Tensor) -> tuple[Explanation, list[Tensor]]:
        """Return the mixture, and each expert's features."""
        x = self.reduce(x)
        outputs = [expert(x) for expert in self.experts]
        features = [out[0] for out in outputs]
        predictions = [out[1] for out in outputs]
        if self.gate is None:
            weights = [torch.full_like(p[:, :1], 1 / len(predictions)) for p in predictions]
        else:
            if self.gate_input != "common_features":
                x = torch.cat(predictions if self.gate_input == "prediction" else features, 1)
            weights = list(self.gate(x).split(1, 1))
        return Explanation(mix(predictions, weights), predictions, weights, self.names), features
