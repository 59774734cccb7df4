"""The gate and the experts of MoE-SPNet (§4.1). An expert returns features 𝔽ᵢ and logits Fᵢ."""

from collections import OrderedDict
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .roles import Role, Roles

# (in_channels, out_channels, kernel_size, dilation) -> a block that keeps the map's size
BlockFactory = Callable[[int, int, int, int], nn.Module]


def plain_block(in_channels: int, out_channels: int, kernel_size: int, dilation: int) -> nn.Module:
    padding = dilation * (kernel_size // 2)
    conv = nn.Conv2d(in_channels, out_channels, kernel_size, padding=padding, dilation=dilation)
    return nn.Sequential(OrderedDict(conv=conv, activate=nn.ReLU(inplace=True)))


class ScoreLayer(nn.Conv2d):
    """From features to a logit for each class."""

    def __init__(self, in_channels: int, classes: int, std: float = 0.01) -> None:
        super().__init__(in_channels, classes, 1)
        nn.init.normal_(self.weight, std=std)
        nn.init.zeros_(self.bias)  # type: ignore[arg-type]

    def roles(self) -> Roles:
        return {Role.SCORE: [self]}


class DilatedExpert(nn.Module):
    """The paper's expert: a dilated 3×3 convolution and two 1×1, named as in DeepLab.

    Args:
        dilation: The rate of the first.
    """

    def __init__(
        self,
        in_channels: int,
        channels: int,
        classes: int,
        *,
        dilation: int,
        dropout: float = 0.0,
        block: BlockFactory = plain_block,
    ) -> None:
        super().__init__()
        if dilation < 1:
            raise ValueError(f"dilations must be one or more positive rates, got {dilation}")
        self.name = f"rate {dilation}"
        self.fc6 = block(in_channels, channels, 3, dilation)
        self.fc7 = block(channels, channels, 1, 1)
        self.dropout = nn.Dropout(dropout)
        self.score = ScoreLayer(channels, classes)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        features = self.fc7(self.dropout(self.fc6(x)))
        return features, self.score(self.dropout(features))


class ImageExpert(nn.Module):
    """Beyond the paper: an expert that sees each position and the mean of the whole image."""

    def __init__(
        self,
        in_channels: int,
        channels: int,
        classes: int,
        *,
        dropout: float = 0.0,
        block: BlockFactory = plain_block,
    ) -> None:
        super().__init__()
        self.name = "whole image"
        self.local = block(in_channels, channels, 1, 1)
        # Not normalised: a batch of one pooled vector has no statistics.
        self.scene = nn.Conv2d(in_channels, channels, 1)
        self.fc7 = block(channels, channels, 1, 1)
        self.dropout = nn.Dropout(dropout)
        self.score = ScoreLayer(channels, classes)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        features = self.fc7(self.local(x) + self.scene(x.mean((2, 3), keepdim=True)))
        return features, self.score(self.dropout(features))


class Gate(nn.Module):
    """A network that starts out neutral. Stage 1 of training leaves it that way."""

    def roles(self) -> Roles:
        return {Role.GATE: [self]}


class SoftmaxGate(Gate):
    """The paper's gate, Eq. 3 and 4: B×N×h×w weights that sum to one over the experts.

    Args:
        hidden_channels: By default the head's ``gate_channels``.
    """

    def __init__(self, in_channels: int, experts: int, hidden_channels: int = 32) -> None:
        super().__init__()
        self.hidden = nn.Conv2d(in_channels, hidden_channels, 3, padding=1)
        self.output = nn.Conv2d(hidden_channels, experts, 1)
        for parameter in self.output.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        return self.output(self.hidden(x).relu()).softmax(1)


class TopKGate(SoftmaxGate):
    """Noisy top-k gating (Shazeer et al., 2017, Eq. 3 to 5), on the paper's gate network.

    At each position, the ``k`` best experts share a softmax. The others weigh 0, but still run.

    Args:
        k: With 1 the weight is constant, so it takes the gradient of the whole softmax.
        noisy: In training, add Gaussian noise of a learnt size to the gate's logits.
    """

    def __init__(
        self,
        in_channels: int,
        experts: int,
        k: int = 2,
        noisy: bool = True,
        hidden_channels: int = 32,
    ) -> None:
        super().__init__(in_channels, experts, hidden_channels)
        if k not in range(1, experts + 1):
            raise ValueError(f"k must be from 1 to the number of experts, {experts}; got {k}")
        self.k = int(k)
        self.noise = nn.Conv2d(hidden_channels, experts, 1) if noisy else None
        nn.init.normal_(self.output.weight, std=0.01)  # ties would always favour the same experts

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.hidden(x).relu()
        logits = self.output(hidden).float()
        if self.training and self.noise:
            logits = logits + torch.randn_like(logits) * F.softplus(self.noise(hidden))
        best, chosen = logits.topk(self.k, 1)
        weights = torch.zeros_like(logits).scatter(1, chosen, best.softmax(1))
        if self.k == 1:
            return weights + (logits.softmax(1) - logits.softmax(1).detach())
        return weights
