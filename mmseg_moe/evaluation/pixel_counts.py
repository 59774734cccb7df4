"""The metrics of §5.1, from exact integer counts, and the Hausdorff distance."""

import numpy as np
import torch
from scipy.spatial import KDTree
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


def hausdorff_distances(labels: np.ndarray, predicted: np.ndarray, void: int) -> dict[int, float]:
    """For each class that both maps have: the larger of the two directed 95th percentiles."""
    borders = []
    for values in (labels, np.where(labels == void, void, predicted)):
        padded = np.pad(values, 1, constant_values=void)
        sides = padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]
        is_border = np.any([values != side for side in sides], 0) & (values != void)
        borders.append((np.argwhere(is_border), values[is_border]))
    distances = {}
    for label in np.intersect1d(borders[0][1], borders[1][1]).tolist():
        first, second = (points[of_points == label] for points, of_points in borders)
        directed = KDTree(first).query(second)[0], KDTree(second).query(first)[0]
        distances[label] = float(max(np.percentile(values, 95) for values in directed))
    return distances
