"""The plain-torch back end: a band of output rows at a time, on any device."""

import torch
from torch import Tensor

from .geometry import bilinear_axis, bilinear_axis_on

# A CPU band should stay in cache; a GPU band should outweigh its kernel launches.
BAND_ELEMENTS = {"cpu": 2**20}
ACCELERATOR_BAND_ELEMENTS = 2**25


def evaluate(
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None,
    align_corners: bool,
    need_grad: bool,
) -> tuple[Tensor, Tensor, Tensor | None]:
    batch, height, width = target.shape
    device = logits.device
    classes = logits.shape[3]
    dtype = str(logits.dtype).removeprefix("torch.")
    rows = bilinear_axis(logits.shape[1], height, align_corners, dtype)
    top, bottom, down, _ = bilinear_axis_on(device, logits.shape[1], height, align_corners, dtype)
    left, right, across, _ = bilinear_axis_on(device, logits.shape[2], width, align_corners, dtype)
    down = down[:, None, None]
    # With the width innermost, the steps below vectorise however few the classes are.
    source = logits.permute(0, 1, 3, 2)
    grad = logits.new_zeros(source.shape) if need_grad else None
    losses = logits.new_empty(target.shape)
    correct = torch.zeros((), dtype=torch.int64, device=device)

    budget = BAND_ELEMENTS.get(device.type, ACCELERATOR_BAND_ELEMENTS)
    band_height = max(1, budget // (width * classes))
    for image in range(batch):
        for start in range(0, height, band_height):
            band = slice(start, start + band_height)
            first = int(rows.low[start])
            last = int(rows.high[band][-1])
            upper = top[band] - first
            lower = bottom[band] - first
            narrow = source[image, first : last + 1]
            wide = narrow.index_select(2, left).lerp_(narrow.index_select(2, right), across)
            scores = wide.index_select(0, upper).lerp_(wide.index_select(0, lower), down[band])

            labels = target[image, band].long()
            labelled = labels >= 0
            index = labels.clamp(min=0)[:, None]
            correct += (scores.max(1).indices == labels).sum()
            log_probability = scores.log_softmax(1)
            losses[image, band] = torch.where(labelled, -log_probability.gather(1, index)[:, 0], 0)
            if grad is None:
                continue

            share = labelled.to(logits.dtype)
            if weight is not None:
                share = torch.where(labelled, weight[image, band], 0)
            share = share[:, None]
            scores_grad = log_probability.exp_().mul_(share).scatter_add_(1, index, -share)
            wide.zero_().index_add_(0, lower, scores_grad * down[band])
            wide.index_add_(0, upper, scores_grad.mul_(1 - down[band]))
            grad[image, first : last + 1].index_add_(2, right, wide * across)
            grad[image, first : last + 1].index_add_(2, left, wide.mul_(1 - across))
    return losses, correct, None if grad is None else grad.permute(0, 1, 3, 2)
