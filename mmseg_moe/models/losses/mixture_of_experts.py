from collections.abc import Sequence

import torch
from mmseg.registry import MODELS
from torch import Tensor, nn

from mmseg_moe.layers import Explanation
from mmseg_moe.ops.geometry import bilinear

from .terms import Term, UpsampleCrossEntropyLoss

MODES = ("independent", "gated", "competitive")


@MODELS.register_module()
class MixtureOfExpertsLoss(nn.Module):
    """The expert terms of Eq. 6, to list in ``loss_decode`` beside the mixture's own loss.

    Each expert has logits of B×K×h×w and weights of B×1×h×w.

    Args:
        mode: ``'independent'`` is Φ(Y, Fᵢ), as the paper's prose has it. ``'gated'`` is
            Φ(Y, Fᵢ⊗Wᵢ), as its formula has it. ``'competitive'`` is Wᵢ·Φ(Y, Fᵢ), Eq. 2.
        loss_weight: The factor on each term.
        class_weight, loss_name, backend: As in ``UpsampleCrossEntropyLoss``.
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

    def terms(
        self,
        experts: Explanation,
        size: Sequence[int],
        pixel_weight: Tensor | None,
        align_corners: bool,
    ) -> list[Term]:
        """Return one term for each expert. ``size`` is the labels' height and width."""
        terms: list[Term] = []
        for logits, gate in zip(experts.predictions, experts.weights, strict=True):
            weight = pixel_weight
            if self.mode == "gated":
                logits = logits * gate
            elif self.mode == "competitive":
                share = bilinear(gate.float(), size, align_corners)[:, 0]
                weight = share if weight is None else share * weight
            term = self.cross_entropy.term(logits, weight)
            terms.append(term._replace(name=f"{self.loss_name}{len(terms)}"))
        return terms


@MODELS.register_module()
class LoadBalancingLoss(nn.Module):
    """Keeps any gate from giving all positions to one expert (Fedus et al., 2022, Eq. 4).

    List it in ``loss_decode``. Of B×N×h×w weights it is N·Σᵢ fᵢ·Pᵢ, where fᵢ is the share of the
    positions at which expert i weighs most, and Pᵢ is its mean weight. An even gate has 1.

    Args:
        loss_weight: A factor on the loss.
    """

    loss_name = "loss_balance"

    def __init__(self, loss_weight: float = 0.01) -> None:
        super().__init__()
        self.loss_weight = loss_weight
        self.enabled = True

    def forward(self, weights: Tensor) -> Tensor:
        weights = weights.float()
        wins = torch.zeros_like(weights).scatter_(1, weights.argmax(1, keepdim=True), 1.0)
        products = wins.mean((0, 2, 3)) * weights.mean((0, 2, 3))
        return self.loss_weight * len(products) * products.sum()
