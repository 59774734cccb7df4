from collections.abc import Sequence

import torch
from mmseg.registry import MODELS
from torch import Tensor, nn

from ...ops import upsample_cross_entropy_with_accuracy


def two_class_logits(logits: Tensor) -> Tensor:
    """Rewrite one sigmoid logit z as the softmax logits (0, z), which mean the same."""
    return torch.cat([torch.zeros_like(logits), logits], 1) if logits.shape[1] == 1 else logits


@MODELS.register_module()
class UpsampleCrossEntropyLoss(nn.Module):
    """Cross-entropy on logits of any size, averaged over the labelled pixels.

    Args:
        class_weight: One value for each class.
        backend: See ``mmseg_moe.ops.upsample_cross_entropy``.
    """

    def __init__(
        self,
        *,
        class_weight: Sequence[float] | None = None,
        loss_weight: float = 1.0,
        loss_name: str = "loss_ce",
        backend: str | None = None,
    ) -> None:
        super().__init__()
        if "loss" not in loss_name:
            raise ValueError("loss_name must contain 'loss', or mmengine will not optimise it")
        self.class_weight = class_weight
        self.loss_weight = loss_weight
        self.loss_name = loss_name
        self.backend = backend

    def with_accuracy(
        self,
        logits: Tensor,
        target: Tensor,
        weight: Tensor | None,
        *,
        ignore_index: int,
        align_corners: bool,
        reduction: str = "mean",
    ) -> tuple[Tensor, Tensor]:
        loss, accuracy = upsample_cross_entropy_with_accuracy(
            two_class_logits(logits),
            target,
            ignore_index=ignore_index,
            class_weight=self.class_weight,
            pixel_weight=weight,
            align_corners=align_corners,
            reduction=reduction,
            backend=self.backend,
            may_wait=False,
        )
        return self.loss_weight * loss, accuracy

    def forward(
        self,
        logits: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        ignore_index: int = 255,
        reduction_override: str | None = None,
        align_corners: bool = False,
    ) -> Tensor:
        return self.with_accuracy(
            logits,
            target,
            weight,
            ignore_index=ignore_index,
            align_corners=align_corners,
            reduction=reduction_override or "mean",
        )[0]
