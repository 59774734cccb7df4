from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmseg.registry import MODELS
from mmseg.utils import SampleList
from torch import Tensor, nn

from mmseg_moe.layers import BlockFactory, Explanation, Role, Roles, mix
from mmseg_moe.layers.mediation import (
    MEDIATOR_WEIGHT,
    ClassTable,
    MediationWeights,
    class_groups,
    mediate,
    weigh_experts,
)

from ..losses.decode import decode_losses, sample_pixels
from ..losses.terms import Term, compute_terms
from .base import ExplainableHead

# A stopped expert's classes have probability 0, whose logarithm could not be upsampled.
PROBABILITY_FLOOR = 1e-4


def _pointwise(in_channels: int, channels: int, classes: int, dropout: float) -> nn.Sequential:
    return nn.Sequential(
        OrderedDict(
            hidden=nn.Linear(in_channels, channels),
            activate=nn.ReLU(inplace=True),
            dropout=nn.Dropout(dropout),
            score=nn.Linear(channels, classes),
        )
    )


def _pixels(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1).flatten(0, 2)


def _maps(pixels: Tensor, like: Tensor) -> Tensor:
    return pixels.reshape(like.shape[0], *like.shape[2:], pixels.shape[1]).permute(0, 3, 1, 2)


class PixelExpert(nn.Module):
    """Dilated layers that run everywhere, then pointwise ones that run where it survives."""

    def __init__(
        self, widths: Sequence[int], dilations: Sequence[int], late: nn.Module, block: BlockFactory
    ) -> None:
        super().__init__()
        in_channels, channels = widths
        self.entry = block(in_channels, channels, 3, 1)
        self.context = nn.ModuleList(block(channels, channels, 3, rate) for rate in dilations)
        self.late = late

    def early(self, x: Tensor) -> Tensor:
        x = self.entry(x)
        for layer in self.context:
            x = x + layer(x)
        return _pixels(x)


@MODELS.register_module()
class MediatedHead(ExplainableHead):
    """Mediated Experts for each pixel. Its logits are log-probabilities. Not in the paper.

    ``loss_decode`` trains the mediator. Experts learn on their own classes' pixels alone, and
    confidence modules on which group a pixel is in, both by cross-entropy.

    From feature maps B×Cᵢ×Hᵢ×Wᵢ to logits B×K×h×w, at the size of the map that it reads. It also
    takes the arguments of ``BaseDecodeHead``.

    Args:
        groups: Each expert's name and class ids.
        channels: The width of an expert's dilated layers, whose rates are ``dilations``.
        late_channels: The hidden width of the pointwise networks.
        mediation_threshold: T in Eq. 1. It is ``head.threshold``, which can be set at any time.
        threshold: The same, except with ``out_channels=1``, where MMSeg reads it as the cut on the
            sigmoid and T stays in ``mediation_threshold``.
        frozen_experts: In incremental learning, how many of the experts are old and do not change.
        in_channels: The channels of the map that it reads.
        mediator_weight: The mediator's say where several experts answer. 0 is unmediated.
    """

    NAME_ARGUMENTS = ("groups",)

    def __init__(
        self,
        in_channels: int | Sequence[int],
        channels: int,
        *,
        groups: Mapping[str, Sequence[int]],
        dilations: Sequence[int] = (2, 6),
        late_channels: int = 256,
        mediation_threshold: float = 4.0,
        mediator_weight: float = MEDIATOR_WEIGHT,
        frozen_experts: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(in_channels, channels, **kwargs)
        if self.expert_losses or self.gate_losses or self.input_transform == "multiple_select":
            raise ValueError("MediatedHead reads one feature map, and has its own expert losses")
        named_groups = class_groups(groups, range(max(self.num_classes, 2)))
        self.names = [*named_groups, "mediator"]
        self.groups = list(named_groups.values())
        self.mediator_weight = mediator_weight
        self.frozen_experts = frozen_experts
        self.threshold: float | None
        if self.threshold is None:
            self.threshold = mediation_threshold
        self._binary_head_threshold = mediation_threshold
        self.table = ClassTable(self.groups)

        def pointwise(width: int, classes: int) -> nn.Sequential:
            return _pointwise(width, late_channels, classes, self.dropout_ratio)

        widths = (self.in_channels, channels)
        count = len(self.groups)
        self.experts: Any = nn.ModuleList(
            PixelExpert(widths, dilations, pointwise(channels, len(group)), self.block)
            for group in self.groups
        )
        self.experts[:frozen_experts].requires_grad_(False)
        self.confidences = nn.ModuleList(nn.Linear(channels, count) for _ in self.groups)
        # From zero, each module's outputs keep a mean of zero, so that their scores compare.
        for parameter in self.confidences.parameters():
            nn.init.zeros_(parameter)
        self.mediator = pointwise(count * channels, len(self.table.owner))

    def roles(self) -> Roles:
        scores = [self.mediator.score, *(expert.late.score for expert in self.experts)]
        return {
            Role.SCORE: [*scores, self.confidences, self.table],
            Role.EXPERT: [self.experts, self.confidences],
            Role.MEDIATION: [self.confidences, self.mediator, self.table],
        }

    @property
    def mediation_threshold(self) -> float:
        return self._binary_head_threshold if self.out_channels == 1 else self.threshold  # type: ignore[return-value]

    @mediation_threshold.setter
    def mediation_threshold(self, value: float) -> None:
        setattr(self, "_binary_head_threshold" if self.out_channels == 1 else "threshold", value)

    def train(self, mode: bool = True) -> "MediatedHead":
        super().train(mode)
        self.experts[: self.frozen_experts].eval()
        return self

    def _judge(self, x: Tensor) -> tuple[MediationWeights, list[Tensor]]:
        early = [expert.early(x) for expert in self.experts]
        scores = torch.stack([self.confidences[i](f)[:, i] for i, f in enumerate(early)], 1)
        return weigh_experts(scores, self.mediation_threshold, self.mediator_weight), early

    def _as_output(self, logits: Tensor) -> Tensor:
        return logits[:, 1:] - logits[:, :1] if self.out_channels == 1 else logits

    def _log(self, probabilities: Tensor, like: Tensor) -> Tensor:
        return self._as_output(_maps((probabilities + PROBABILITY_FLOOR).log(), like))

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        # An exported graph cannot have sizes that depend on the data, so it runs every network.
        if torch.jit.is_tracing() or getattr(torch.compiler, "is_compiling", bool)():
            return self.explain(inputs).logits
        x = self._transform_inputs(inputs)
        verdict, early = self._judge(x)
        probabilities = mediate(
            verdict,
            self.groups,
            lambda index, pixels: self.experts[index].late(early[index][pixels]),
            lambda pixels: self.mediator(torch.cat([features[pixels] for features in early], 1)),
        )
        return self._log(probabilities, x)

    def explain(self, inputs: Sequence[Tensor]) -> Explanation:
        """Every expert's answer and then the mediator's, with weight 0 where it was not heard."""
        x = self._transform_inputs(inputs)
        verdict, early = self._judge(x)
        opinions = []
        for index, expert in enumerate(self.experts):
            own = self.table.owner == index
            opinion = expert.late(early[index]).float().softmax(1)
            opinions.append(opinion[:, self.table.place * own] * own)
        opinions.append(self.mediator(torch.cat(early, 1)).float().softmax(1))
        weights = [*verdict.expert_weights.split(1, 1), verdict.mediator_weight[:, None]]
        logits = self._log(mix(opinions, weights), x)
        predictions = [self._log(opinion, x) for opinion in opinions]
        return Explanation(
            logits, predictions, [_maps(weight, x) for weight in weights], self.names
        )

    def loss(
        self,
        inputs: Sequence[Tensor],
        batch_data_samples: SampleList,
        train_cfg: dict | None = None,
    ) -> dict:
        x = self._transform_inputs(inputs)
        target = self._stack_batch_gt(batch_data_samples)[:, 0]
        early = [expert.early(x) for expert in self.experts]
        mediator_logits = self._as_output(_maps(self.mediator(torch.cat(early, 1)), x))
        pixel_weight = sample_pixels(self, mediator_logits, target)
        losses = decode_losses(self, mediator_logits, target, pixel_weight)

        def cross_entropies(predictions: list[Tensor], labels: Tensor) -> list[Tensor]:
            terms = [Term("loss", _maps(logits, x), pixel_weight) for logits in predictions]
            values = compute_terms(terms, labels, ignore_index=-1, align_corners=self.align_corners)
            return [value.loss for value in values]

        ignored = target == self.ignore_index
        target = target.masked_fill(ignored, 0)
        owners = self.table.owner[target].masked_fill(ignored, -1)
        places = self.table.place[target]
        for index in range(self.frozen_experts, len(self.experts)):
            logits = self.experts[index].late(early[index])
            own_places = places.masked_fill(owners != index, -1)
            (losses[f"loss_expert{index}"],) = cross_entropies([logits], own_places)
        scores = [module(f) for module, f in zip(self.confidences, early, strict=True)]
        losses["loss_confidence"] = torch.stack(cross_entropies(scores, owners)).mean()
        return losses
