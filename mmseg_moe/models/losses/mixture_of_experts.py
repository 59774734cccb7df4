from collections.abc import Sequence

import torch.nn.functional as F
from mmseg.registry import MODELS
from torch import Tensor, nn

from .upsample_cross_entropy import UpsampleCrossEntropyLoss

MODES = ("independent", "gated", "competitive")


@MODELS.register_module()
class MixtureOfExpertsLoss(nn.Module):
    """The expert terms of Eq. 6, to list in ``loss_decode`` beside the mixture's own loss.

    Args:
        mode: ``'independent'`` is Φ(Y, Fᵢ), as the paper's prose has it. ``'gated'`` is
            Φ(Y, Fᵢ⊗Wᵢ), as its formula has it. ``'competitive'`` is Wᵢ·Φ(Y, Fᵢ), Eq. 2.
        loss_weight: The factor on each term.
    """

    def __init__(
        self,
        mode: str = "independent",
        *,
        class_weight: Sequence[float] | None = None,
        loss_weight: float = 1.0,
        loss_name: str = "loss_expert",
        backend: str | None = None,
    ) -> None:
        super().__init__()
        if mode not in MODES:
            raise ValueError(f"mode must be one of {MODES}, got {mode!r}")
        self.mode = mode
        self.loss_name = loss_name
        self.cross_entropy = UpsampleCrossEntropyLoss(
            class_weight=class_weight, loss_weight=loss_weight, loss_name=loss_name, backend=backend
        )
        # Stage 1 turns this off: it trains the baseline, which has no expert terms.
        self.enabled = True

    def forward(
        self,
        predictions: Sequence[Tensor],
        weights: Sequence[Tensor],
        target: Tensor,
        *,
        pixel_weight: Tensor | None = None,
        ignore_index: int = 255,
        align_corners: bool = False,
    ) -> dict[str, Tensor]:
        """Return one named term for each expert."""
        terms = {}
        for index, (logits, gate) in enumerate(zip(predictions, weights, strict=True)):
            weight = pixel_weight
            if self.mode == "gated":
                logits = logits * gate
            elif self.mode == "competitive":
                share = F.interpolate(
                    gate.float(), target.shape[1:], mode="bilinear", align_corners=align_corners
                )[:, 0]
                weight = share if weight is None else share * weight
            terms[f"{self.loss_name}{index}"] = self.cross_entropy(
                logits, target, weight, ignore_index, align_corners=align_corners
            )
        return terms
