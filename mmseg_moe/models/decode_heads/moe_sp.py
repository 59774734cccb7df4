from collections.abc import Sequence
from typing import Any

from mmseg.registry import MODELS
from torch import Tensor

from mmseg_moe.layers import Explanation

from .base import EQUATION_6, MAIN_LOSS, ExplainableHead


@MODELS.register_module()
class MoESPHead(ExplainableHead):
    """MoE-SPNet (§4.1): dilated experts, weighed at each position by a gate.

    From feature maps B×Cᵢ×Hᵢ×Wᵢ to logits B×K×h×w, at the size of the map that it reads. It also
    takes the arguments of ``BaseDecodeHead``.

    Args:
        channels: The width of each expert.
        dilations: One rate for each expert.
        experts: Registered experts, in place of ``dilations``.
        gate: What the paper's gate reads: ``'prediction'``, ``'expert_features'`` (EF) or
            ``'common_features'`` (CF). ``None`` averages the experts, which is DeepLab-ASPP.
            Or a registered gate, such as ``dict(type='TopKGate', k=2, reads='prediction')``.
        gate_channels: The gate's hidden width: by default 32 on predictions, otherwise 512.
        reduce_channels: The width of a 1×1 convolution ahead of all experts. Not in the paper.
        image_expert: Add an expert that sees the whole image. Not in the paper.
        loss_decode: By default Eq. 6, or its first term alone where there is no gate.
        in_channels: The channels of the map that it reads, best at stride 8.
    """

    def __init__(
        self,
        in_channels: int | Sequence[int],
        channels: int,
        *,
        dilations: Sequence[int] = (6, 12, 18, 24),
        experts: list[dict] | None = None,
        gate: str | dict | None = "prediction",
        gate_channels: int | None = None,
        reduce_channels: int | None = None,
        image_expert: bool = False,
        **kwargs: Any,
    ) -> None:
        if kwargs.get("input_transform") == "multiple_select":
            raise ValueError("MoESPHead reads one feature map; MoESPPlusHead reads several")
        kwargs.setdefault("loss_decode", EQUATION_6 if gate else MAIN_LOSS)
        super().__init__(in_channels, channels, **kwargs)
        self.mixture = self.build_mixture(
            self.in_channels,
            gate,
            experts,
            dilations=dilations,
            gate_channels=gate_channels,
            reduce_channels=reduce_channels,
            image_expert=image_expert,
        )

    def explain(self, inputs: Sequence[Tensor]) -> Explanation:
        return self.mixture(self._transform_inputs(inputs))[0]
