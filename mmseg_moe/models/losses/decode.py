"""A head's ``loss_decode``, upsampling the logits only for the losses that need it."""

from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.models.losses import CrossEntropyLoss, accuracy
from torch import Tensor, nn

from .upsample_cross_entropy import UpsampleCrossEntropyLoss, two_class_logits


def _is_plain_cross_entropy(loss: nn.Module) -> bool:
    return (
        type(loss) is CrossEntropyLoss
        and not (loss.use_sigmoid or loss.use_mask)
        and loss.reduction == "mean"
    )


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
        else:
            value = loss(full_size(), target, weight=pixel_weight, ignore_index=head.ignore_index)
        losses[loss.loss_name] = losses.get(loss.loss_name, 0) + value
    if correct is None:
        correct = accuracy(two_class_logits(full_size()), target, ignore_index=head.ignore_index)
    return {**losses, "acc_seg": correct}, pixel_weight


def _for_sampler(head: BaseDecodeHead, logits: Tensor) -> Tensor:
    """With a threshold, MMSeg's sampler takes a softmax, which needs two channels."""
    return logits if getattr(head.sampler, "thresh", None) is None else two_class_logits(logits)
