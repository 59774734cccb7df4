"""The metrics of §5.1, from exact integer counts."""

import numpy as np
import torch
from torch import Tensor


def count_pixels(prediction: Tensor, label: Tensor, classes: int, ignore_index: int) -> np.ndarray:
    """3×K integers: each class's correct, predicted and labelled pixels."""
    if prediction.shape != label.shape:
        raise ValueError(
            f"the prediction is {tuple(prediction.shape)} and the labels are {tuple(label.shape)}"
        )
    label = label.to(prediction.device)
    labelled = label != ignore_index
    prediction = prediction[labelled].long()
    label = label[labelled].long()
    for kind, values in (("label", label), ("prediction", prediction)):
        stray = values[(values < 0) | (values >= classes)]
        if stray.numel():
            raise ValueError(
                f"the {kind} {int(stray[0])} is neither one of the {classes} classes nor "
                f"ignore_index ({ignore_index})"
            )
    groups = label[label == prediction], prediction, label
    return torch.stack([group.bincount(minlength=classes) for group in groups]).cpu().numpy()


def per_class(counts: np.ndarray) -> dict[str, np.ndarray]:
    """Percentages. A class with nothing to measure is NaN, and stays out of the means."""
    correct, predicted, labelled = counts
    with np.errstate(invalid="ignore"):
        union = predicted + labelled - correct
        return {"IoU": 100 * correct / union, "Acc": 100 * correct / labelled}


def mean_iou(counts: np.ndarray) -> float:
    return float(np.nanmean(per_class(counts)["IoU"])) if counts.any() else np.nan


def summary(counts: np.ndarray) -> dict[str, float]:
    correct, _, labelled = counts
    if not labelled.any():
        raise ValueError("There is nothing to score: every pixel is void")
    classes = per_class(counts)
    scores = {
        "aAcc": 100 * correct.sum() / labelled.sum(),
        "mIoU": mean_iou(counts),
        "mAcc": np.nanmean(classes["Acc"]),
        "fwIoU": np.nansum(classes["IoU"] * labelled) / labelled.sum(),
    }
    scores["score"] = (scores["aAcc"] + scores["mIoU"]) / 2
    return {name: round(float(value), 2) for name, value in scores.items()}
