"""Cross-entropy terms on one target, computed together where they are alike."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import torch
from mmseg.registry import MODELS
from torch import Tensor, nn

from mmseg_moe.ops import upsample_cross_entropy_terms


class Term(NamedTuple):
    """One cross-entropy that is still to be computed.

    Attributes:
        name: Its key among the losses.
        logits: B×K×h×w.
        pixel_weight: B×H×W factors.
    """

    name: str
    logits: Tensor
    pixel_weight: Tensor | None = None
    class_weight: Sequence[float] | None = None
    loss_weight: float | Tensor = 1.0
    backend: str | None = None


class TermValue(NamedTuple):
    """``accuracy`` is the percentage of labelled pixels that the term's logits get right."""

    loss: Tensor
    accuracy: Tensor


def two_class_logits(logits: Tensor) -> Tensor:
    """Rewrite one sigmoid logit z as the softmax logits (0, z), which mean the same."""
    return torch.cat([torch.zeros_like(logits), logits], 1) if logits.shape[1] == 1 else logits


@cache  # for good, since a CUDA graph keeps their address
def _class_weight_on(device: torch.device, values: tuple[float, ...]) -> Tensor:
    with torch.inference_mode(False):
        return torch.tensor(values, device=device)


def compute_terms(
    terms: Sequence[Term],
    target: Tensor,
    *,
    ignore_index: int,
    align_corners: bool,
    reduction: str = "mean",
) -> list[TermValue]:
    """Return each term's value on B×H×W labels, in order. On a GPU, Eq. 6 takes one launch."""
    groups = defaultdict(list)
    for index, term in enumerate(terms):
        class_weight = () if term.class_weight is None else tuple(map(float, term.class_weight))
        groups[class_weight, term.backend, term.logits.shape, id(term.pixel_weight)].append(index)
    values = {}
    for (class_weight, backend, *_), indices in groups.items():
        losses, accuracies = upsample_cross_entropy_terms(
            [two_class_logits(terms[index].logits) for index in indices],
            target,
            ignore_index=ignore_index,
            class_weight=_class_weight_on(target.device, class_weight) if class_weight else None,
            pixel_weight=terms[indices[0]].pixel_weight,
            align_corners=align_corners,
            reduction=reduction,
            backend=backend,
            check_labels=target.is_cpu,
        )
        for index, loss, accuracy in zip(indices, losses, accuracies, strict=True):
            values[index] = TermValue(terms[index].loss_weight * loss, accuracy)
    return [values[index] for index in range(len(terms))]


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
        options: dict = {"ignore_index": ignore_index, "align_corners": align_corners}
        reduction = reduction_override or "mean"
        (value,) = compute_terms(
            [self.term(logits, weight)], target, reduction=reduction, **options
        )
        return value.loss
