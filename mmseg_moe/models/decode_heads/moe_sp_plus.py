from collections.abc import Sequence
from typing import Any

from mmseg.registry import MODELS
from torch import Tensor, nn

from mmseg_moe.layers import AHFA, Explanation, ScoreLayer, mix
from mmseg_moe.ops.geometry import bilinear

from .ahfa import require_fine_to_coarse, select_levels
from .base import EQUATION_6, ExplainableHead


@MODELS.register_module()
class MoESPPlusHead(ExplainableHead):
    """MoE-SPNet's mixture as the coarsest level of an AHFA decoder. Not in the paper.

    Early features cannot name a class alone, so each finer level also sees the features of the
    level below it, starting from the experts' features as the gate mixed them.

    From feature maps B×Cᵢ×Hᵢ×Wᵢ to logits B×K×h×w, at the finest level's size. It also takes the
    arguments of ``BaseDecodeHead``.

    Args:
        in_channels: Two or more levels, from fine to coarse. The experts read the last.
        skip_channels: The width of the finer levels.
        logit_scale: A factor on the logits. They start small and AHFA halves them, which
            a short run does not make up.
        adaptive: As in ``AHFAHead``.
        channels, dilations, experts, gate, gate_channels, reduce_channels, image_expert: As in
            ``MoESPHead``.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        channels: int,
        *,
        skip_channels: int = 64,
        dilations: Sequence[int] = (1, 6, 12, 18),
        experts: list[dict] | None = None,
        gate: str | dict | None = "prediction",
        gate_channels: int | None = None,
        reduce_channels: int | None = None,
        image_expert: bool = True,
        adaptive: bool = True,
        logit_scale: float = 1.0,
        **kwargs: Any,
    ) -> None:
        kwargs.setdefault("loss_decode", EQUATION_6)
        super().__init__(in_channels, channels, **select_levels(in_channels, kwargs))
        self.mixture = self.build_mixture(
            in_channels[-1],
            gate,
            experts,
            dilations=dilations,
            gate_channels=gate_channels,
            reduce_channels=reduce_channels,
            image_expert=image_expert,
        )
        self.logit_scale = logit_scale
        skips = in_channels[:-1]
        self.context = self.block(channels, skip_channels, 1, 1)
        self.laterals = nn.ModuleList(self.block(width, skip_channels, 1, 1) for width in skips)
        self.refiners = nn.ModuleList(self.block(skip_channels, skip_channels, 3, 1) for _ in skips)
        self.scores = nn.ModuleList(ScoreLayer(skip_channels, self.out_channels) for _ in skips)
        self.ahfa = AHFA(
            self.out_channels, len(in_channels), adaptive=adaptive, align_corners=self.align_corners
        )

    def explain(self, inputs: Sequence[Tensor]) -> Explanation:
        levels = self._transform_inputs(inputs)
        require_fine_to_coarse(levels)
        mixture, features = self.mixture(levels[-1])
        context = self.context(mix(features, mixture.weights))
        predictions = [mixture.logits]
        for level in reversed(range(len(self.scores))):
            skip = self.laterals[level](levels[level])
            context = bilinear(context, skip.shape[2:], self.align_corners)
            context = self.refiners[level](skip + context)
            predictions.insert(0, self.scores[level](context))
        result = self.ahfa(predictions)
        result.mixture = mixture
        result.logits = self.logit_scale * result.logits
        return result
