from collections.abc import Sequence
from typing import Any

from mmseg.registry import MODELS
from torch import Tensor, nn

from mmseg_moe.layers import AHFA, Explanation, ScoreLayer

from .base import ExplainableHead


def select_levels(in_channels: Sequence[int], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Complete the ``BaseDecodeHead`` arguments of a head that reads several feature maps."""
    if isinstance(in_channels, int) or len(in_channels) < 2:
        raise ValueError(f"in_channels must list two or more levels, got {in_channels}")
    kwargs = {"in_index": list(range(-len(in_channels), 0)), **kwargs}
    if isinstance(kwargs["in_index"], int) or len(kwargs["in_index"]) != len(in_channels):
        raise ValueError(f"in_index must list {len(in_channels)} levels, as in_channels does")
    if kwargs.setdefault("input_transform", "multiple_select") != "multiple_select":
        raise ValueError("input_transform must be 'multiple_select'")
    return kwargs


def require_fine_to_coarse(levels: Sequence[Tensor]) -> None:
    # Sizes are symbolic while a model is exported, and comparing them would pin them.
    heights = [level.shape[2] for level in levels]
    if all(type(height) is int for height in heights) and heights[0] < heights[-1]:
        raise ValueError(f"in_index must run from fine to coarse; the maps' heights are {heights}")


@MODELS.register_module()
class AHFAHead(ExplainableHead):
    """FCN-AHFA (§4.2): one prediction for each level, merged by learned weight maps.

    From feature maps B×Cᵢ×Hᵢ×Wᵢ to logits B×K×h×w, at the finest level's size. It also takes the
    arguments of ``BaseDecodeHead``.

    Args:
        in_channels: Two or more levels, from fine to coarse.
        channels: The width of fc6 and fc7, which sit on the coarsest level.
        adaptive: ``False`` holds every weight at ½, which is FCN-8s or FCN-16s.
        kernel_size: Of fc6.
        with_fc7: The paper's ResNet models have fc6 alone.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        channels: int,
        *,
        adaptive: bool = True,
        kernel_size: int = 7,
        with_fc7: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(in_channels, channels, **select_levels(in_channels, kwargs))
        if kernel_size % 2 == 0:
            raise ValueError(f"kernel_size must be odd, got {kernel_size}")
        if self.gate_losses or any(loss.mode == "competitive" for loss in self.expert_losses):
            raise ValueError("AHFA's weights do not sum to one, so no loss may make them compete")
        self.top = nn.Sequential()
        self.top.add_module("fc6", self.block(in_channels[-1], channels, kernel_size, 1))
        self.top.add_module("dropout6", nn.Dropout(self.dropout_ratio))
        if with_fc7:
            self.top.add_module("fc7", self.block(channels, channels, 1, 1))
            self.top.add_module("dropout7", nn.Dropout(self.dropout_ratio))
        # As in FCN, the skips start at zero.
        scores = [ScoreLayer(width, self.out_channels, std=0) for width in in_channels[:-1]]
        self.scores = nn.ModuleList(scores)
        self.scores.append(ScoreLayer(channels, self.out_channels))
        self.ahfa = AHFA(
            self.out_channels, len(in_channels), adaptive=adaptive, align_corners=self.align_corners
        )

    def explain(self, inputs: Sequence[Tensor]) -> Explanation:
        levels = self._transform_inputs(inputs)
        require_fine_to_coarse(levels)
        levels = [*levels[:-1], self.top(levels[-1])]
        return self.ahfa([score(x) for score, x in zip(self.scores, levels, strict=True)])
