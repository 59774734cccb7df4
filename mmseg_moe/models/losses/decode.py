"""A head's ``loss_decode``, upsampling the logits only for the losses that need it."""

from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.models.losses import CrossEntropyLoss, DiceLoss, accuracy
from torch import Tensor, nn

from ...errors import InputError
from .upsample_cross_entropy import UpsampleCrossEntropyLoss, two_class_logits


def _is_plain_cross_entropy(loss: nn.Module) -> bool:
    return (
        type(loss) is CrossEntropyLoss
        and not (loss.use_sigmoid or loss.use_mask)
        and loss.reduction == "mean"
    )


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


def decode_losses(
    head: BaseDecodeHead, logits: Tensor, target: Tensor
) -> tuple[dict[str, Tensor], Tensor | None]:
    """Return what ``BaseDecodeHead.loss_by_feat`` would, and the sampler's pixel weights."""

    @cache
    def full_size() -> Tensor:
        return F.interpolate(
            logits.float(), target.shape[1:], mode="bilinear", align_corners=head.align_corners
        )

    pixel_weight = None
    if head.sampler is not None:
        pixel_weight = head.sampler.sample(_for_sampler(head, full_size()), target[:, None])
    settings = {"ignore_index": head.ignore_index, "align_corners": head.align_corners}
    modules = head.loss_decode
    losses: dict[str, Tensor] = {}
    correct = None
    loss: Any
    for loss in modules if isinstance(modules, nn.ModuleList) else [modules]:
        if isinstance(loss, UpsampleCrossEntropyLoss):
            value, correct = loss.with_accuracy(logits, target, pixel_weight, **settings)
        elif _is_plain_cross_entropy(loss):
            fused = UpsampleCrossEntropyLoss(
                class_weight=loss.class_weight, loss_weight=loss.loss_weight
            )
            value, correct = fused.with_accuracy(logits, target, pixel_weight, **settings)
            if loss.class_weight is None and not loss.avg_non_ignore:
                # MMSeg's loss then counts void pixels in its mean; keep its value.
                value = value * torch.count_nonzero(target != head.ignore_index) / target.numel()
        elif getattr(head, "NEVER_TRAINS_ON_VOID", False):
            value = _on_labelled(loss, full_size(), target, pixel_weight, head.ignore_index)
        else:
            value = loss(full_size(), target, weight=pixel_weight, ignore_index=head.ignore_index)
        losses[loss.loss_name] = losses.get(loss.loss_name, 0) + value
    if correct is None:
        correct = accuracy(two_class_logits(full_size()), target, ignore_index=head.ignore_index)
    return {**losses, "acc_seg": correct}, pixel_weight


def _for_sampler(head: BaseDecodeHead, logits: Tensor) -> Tensor:
    """With a threshold, MMSeg's sampler takes a softmax, which needs two channels."""
    return logits if getattr(head.sampler, "thresh", None) is None else two_class_logits(logits)
