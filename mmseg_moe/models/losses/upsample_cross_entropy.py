from collections.abc import Sequence

from mmseg.registry import MODELS
from torch import Tensor, nn

from .terms import Term, compute_terms


@MODELS.register_module()
class UpsampleCrossEntropyLoss(nn.Module):
    """Cross-entropy on logits of any size, averaged over the labelled pixels.

    It takes logits of B×K×h×w and labels of B×H×W.

    Args:
        class_weight: One value for each class.
        backend: See ``mmseg_moe.ops.upsample_cross_entropy``.
        loss_weight: A factor on the loss.
        loss_name: Its name in the log.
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

    def term(self, logits: Tensor, pixel_weight: Tensor | None = None) -> Term:
        """This loss, for a head to compute together with its others."""
        return Term(
            self.loss_name, logits, pixel_weight, self.class_weight, self.loss_weight, self.backend
        )

    def forward(
        self,
        logits: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        ignore_index: int = 255,
        reduction_override: str | None = None,
        align_corners: bool = False,
    ) -> Tensor:
        (value,) = compute_terms(
            [self.term(logits, weight)],
            target,
            ignore_index=ignore_index,
            align_corners=align_corners,
            reduction=reduction_override or "mean",
        )
        return value.loss
