"""A head's ``loss_decode``, upsampling the logits only for the losses that need it."""

from collections.abc import Sequence
from functools import cache

import torch
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.models.losses import CrossEntropyLoss, DiceLoss, accuracy
from torch import Tensor, nn

from mmseg_moe.ops.geometry import bilinear
from mmseg_moe.utils import InputError

from .terms import Term, UpsampleCrossEntropyLoss, compute_terms, two_class_logits


def _is_plain_cross_entropy(loss: nn.Module) -> bool:
    is_softmax = type(loss) is CrossEntropyLoss and not (loss.use_sigmoid or loss.use_mask)
    return is_softmax and loss.reduction == "mean"


def require_fit_with_sampler(loss: nn.Module) -> None:
    if isinstance(loss, DiceLoss):
        raise InputError("DiceLoss cannot weigh single pixels, as a sampler does: drop one of them")


def _on_labelled(
    loss: nn.Module, logits: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int
) -> Tensor:
    """Some of MMSeg's losses take ``ignore_index`` for a class, or not at all."""
    labelled = target != ignore_index
    if not labelled.any():
        return 0 * logits.sum()
    if not isinstance(loss, DiceLoss):
        constant_on_void = logits.masked_fill(~labelled[:, None], 0)
        return loss(constant_on_void, target, weight=weight, ignore_index=ignore_index)
    terms = []
    for scores, labels, kept in zip(logits, target, labelled, strict=True):
        if kept.any():
            truth = labels[kept][None, :, None]
            truth = truth[:, None] if len(scores) == 1 else truth  # a binary head's own shape
            terms.append(loss(scores[:, kept][None, :, :, None], truth))
    return torch.stack(terms).sum() if loss.reduction == "sum" else torch.stack(terms).mean()


def _as_term(
    loss: nn.Module, logits: Tensor, target: Tensor, pixel_weight: Tensor | None, ignore_index: int
) -> Term | None:
    """``None`` for a loss that needs the logits at full size."""
    if isinstance(loss, UpsampleCrossEntropyLoss):
        return loss.term(logits, pixel_weight)
    if not _is_plain_cross_entropy(loss):
        return None
    stock: CrossEntropyLoss = loss
    loss_weight = stock.loss_weight
    if stock.class_weight is None and not stock.avg_non_ignore:
        # MMSeg's loss then counts ignored pixels in its mean. Keep its value.
        loss_weight = loss_weight * torch.count_nonzero(target != ignore_index) / target.numel()
    return Term(stock.loss_name, logits, pixel_weight, stock.class_weight, loss_weight)


def _upsample(head: BaseDecodeHead, logits: Tensor, target: Tensor) -> Tensor:
    return bilinear(logits.float(), target.shape[1:], head.align_corners)


def sample_pixels(head: BaseDecodeHead, logits: Tensor, target: Tensor) -> Tensor | None:
    """The B×H×W weights that the head's sampler gives, if it has one."""
    if head.sampler is None:
        return None
    scores = _upsample(head, logits.detach(), target)
    if getattr(head.sampler, "thresh", None) is not None:
        scores = two_class_logits(scores)  # MMSeg then takes a softmax
    return head.sampler.sample(scores, target[:, None])


def decode_losses(
    head: BaseDecodeHead,
    logits: Tensor,
    target: Tensor,
    pixel_weight: Tensor | None = None,
    expert_terms: Sequence[Term] = (),
) -> dict[str, Tensor]:
    """Return what ``BaseDecodeHead.loss_by_feat`` would.

    Args:
        logits: B×K×h×w.
        target: B×H×W.
        pixel_weight: The result of ``sample_pixels``, if the caller has it already.
        expert_terms: Further terms on the same target, to compute along with the head's own.
    """
    if pixel_weight is None:
        pixel_weight = sample_pixels(head, logits, target)
    full_size = cache(lambda: _upsample(head, logits, target))
    ignore_index = head.ignore_index
    modules = head.loss_decode
    terms = []
    named_losses: list[tuple[str, Tensor]] = []
    for loss in modules if isinstance(modules, nn.ModuleList) else [modules]:
        term = _as_term(loss, logits, target, pixel_weight, ignore_index)
        if term is not None:
            terms.append(term)
            continue
        if getattr(head, "NEVER_TRAINS_ON_VOID", False):
            value = _on_labelled(loss, full_size(), target, pixel_weight, ignore_index)
        else:
            value = loss(full_size(), target, weight=pixel_weight, ignore_index=ignore_index)
        named_losses.append((str(loss.loss_name), value))
    has_own_term = bool(terms)
    terms += expert_terms

    values = compute_terms(
        terms, target, ignore_index=ignore_index, align_corners=head.align_corners
    )
    named_losses += [(term.name, value.loss) for term, value in zip(terms, values, strict=True)]
    losses: dict[str, Tensor] = {}
    for name, value in named_losses:
        losses[name] = losses[name] + value if name in losses else value
    if has_own_term:
        losses["acc_seg"] = values[0].accuracy
    else:
        scores = two_class_logits(full_size())
        losses["acc_seg"] = accuracy(scores, target, ignore_index=ignore_index)
    return losses
