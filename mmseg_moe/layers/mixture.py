"""The convolutional mixture of experts of MoE-SPNet (§4.1)."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mmseg_moe.utils import InputError

from .experts import BlockFactory, DilatedExpert, ImageExpert, SoftmaxGate, plain_block
from .explanation import Explanation
from .roles import Role, Roles

CONTRACT = (
    "Gate(in_channels, experts, ...) maps B×C×h×w to B×experts×h×w weights. Expert(in_channels, "
    "channels, classes, ...) maps it to a pair: features, and B×classes×h×w logits."
)


def mix(predictions: Sequence[Tensor], weights: Sequence[Tensor]) -> Tensor:
    """Eq. 5."""
    total = predictions[0] * weights[0]
    for prediction, weight in zip(predictions[1:], weights[1:], strict=True):
        total = total + prediction * weight
    return total


def _build(config: Mapping, *sizes: int, **head_settings: object) -> nn.Module:
    """Build ``dict(type=CLASS, ...)``. Only our own parts take the head's settings."""
    settings = dict(config)
    kind = settings.pop("type")
    if kind.__module__ == SoftmaxGate.__module__:
        settings = {**head_settings, **settings}
    try:
        inspect.signature(kind).bind(*sizes, **settings)
    except TypeError as error:
        raise InputError(f"{kind.__name__} cannot be built: {error}. {CONTRACT}") from error
    return kind(*sizes, **settings)


def _require_maps(part: nn.Module, maps: object, channels: int, like: Tensor) -> None:
    wanted = (like.shape[0], channels, *like.shape[2:])
    if not torch.jit.is_tracing() and getattr(maps, "shape", None) != wanted:
        found = getattr(maps, "shape", "no such map")
        raise InputError(f"{type(part).__name__} gave {found}, and not {wanted}. {CONTRACT}")


class MixtureOfExperts(nn.Module):
    """Experts on one feature map, and a gate that weighs them at each position.

    The arguments are those of ``MoESPHead``, with each ``type`` as a class.
    """

    def __init__(
        self,
        in_channels: int,
        channels: int,
        classes: int,
        *,
        gate: str | Mapping | None,
        dilations: Sequence[int] = (),
        experts: Sequence[Mapping] | None = None,
        gate_channels: int | None = None,
        reduce_channels: int | None = None,
        image_expert: bool = False,
        dropout: float = 0.0,
        block: BlockFactory = plain_block,
    ) -> None:
        super().__init__()
        configs = list(experts or (dict(type=DilatedExpert, dilation=rate) for rate in dilations))
        if not configs:
            raise ValueError("Give experts, or dilations of one or more positive rates")
        if image_expert:
            configs.append(dict(type=ImageExpert))
        self.reduce: nn.Module = nn.Identity()
        if reduce_channels is not None:
            self.reduce = block(in_channels, reduce_channels, 1, 1)
            in_channels = reduce_channels
        self.classes = classes
        self.experts = nn.ModuleList(
            _build(config, in_channels, channels, classes, dropout=dropout, block=block)
            for config in configs
        )
        self.names = [str(getattr(e, "name", type(e).__name__)) for e in self.experts]
        if len(set(self.names)) < len(self.names):
            self.names = [f"{name} ({number})" for number, name in enumerate(self.names, 1)]

        self.gate: Any = None
        self.is_in_stage_one = False
        if gate is None:
            return
        count = len(self.experts)
        input_and_hidden_widths = {
            "prediction": (count * classes, 32),
            "expert_features": (count * channels, 512),
            "common_features": (in_channels, 512),
        }
        config = dict(type=SoftmaxGate, reads=gate) if isinstance(gate, str) else dict(gate)
        self.reads = str(config.pop("reads", "prediction"))
        if self.reads not in input_and_hidden_widths:
            choices = list(input_and_hidden_widths)
            raise ValueError(f"gate must be one of {choices}, or read one; got {self.reads!r}")
        width, hidden = input_and_hidden_widths[self.reads]
        self.gate = _build(config, width, count, hidden_channels=gate_channels or hidden)
        # Only the paper's gate starts neutral. Weights from stage 1 remember that another is shut.
        if type(self.gate) is not SoftmaxGate:
            self.gate.register_buffer("is_open", torch.tensor(True))

    def roles(self) -> Roles:
        return {Role.GATE: [self.gate]} if self.gate is not None else {}

    def _weigh(self, x: Tensor, features: list[Tensor], predictions: list[Tensor]) -> list[Tensor]:
        count = len(predictions)
        if self.gate is None:
            return [torch.full_like(p[:, :1], 1 / count) for p in predictions]
        if self.reads != "common_features":
            x = torch.cat(predictions if self.reads == "prediction" else features, 1)
        weights = self.gate(x)
        _require_maps(self.gate, weights, count, predictions[0])
        if type(self.gate) is not SoftmaxGate:
            if self.training:
                self.gate.is_open.fill_(not self.is_in_stage_one)
            weights = torch.where(self.gate.is_open.clone(), weights, 1 / count)
        return list(weights.split(1, 1))

    def forward(self, x: Tensor) -> tuple[Explanation, list[Tensor]]:
        """Return the mixture, and each expert's features."""
        x = self.reduce(x)
        outputs = [expert(x) for expert in self.experts]
        for expert, output in zip(self.experts, outputs, strict=True):
            is_pair = isinstance(output, tuple | list) and len(output) == 2
            _require_maps(expert, output[1] if is_pair else None, self.classes, x)
        features = [output[0] for output in outputs]
        predictions = [output[1] for output in outputs]
        weights = self._weigh(x, features, predictions)
        return Explanation(mix(predictions, weights), predictions, weights, self.names), features
