"""``metrics.json``: a run's scores by class and by image, for programs and for ``compare``."""

import os
from collections.abc import Sequence

import numpy as np

from mmseg_moe.utils.files import file_digest

from ..pixel_counts import per_class
from ..regions import count_regions
from .scored_image import ScoredImage

RESAMPLES = 1000


def _counts(image: ScoredImage, classes: int) -> np.ndarray:
    """3×K, as ``count_pixels`` gives."""
    labels, predictions, pixels = image.confusion.T
    correct = np.bincount(labels, pixels * (labels == predictions), classes)
    predicted = np.bincount(predictions, pixels, classes)
    return np.stack([correct, predicted, np.bincount(labels, pixels, classes)])


def _rounded(value: float) -> float | None:
    return round(float(value), 2) if np.isfinite(value) else None


def _mean_iou(counts: np.ndarray) -> float:
    return float(np.nanmean(per_class(counts)["IoU"])) if counts.any() else np.nan


def mean_iou_interval(counts: np.ndarray) -> list[float]:
    """The middle 95 % of the mIoU over resamples of the images. ``counts`` is N×3×K."""
    rng = np.random.default_rng(0)
    table = counts.reshape(len(counts), -1)
    draws = rng.multinomial(len(counts), np.full(len(counts), 1 / len(counts)), RESAMPLES)
    scores = [_mean_iou(row.reshape(3, -1)) for row in draws @ table]
    # A resample that lacks a rare class has a mean over other classes, which shifts the interval.
    score = _mean_iou(counts.sum(0))
    low, high = np.nanpercentile(scores, [2.5, 97.5])
    return [round(float(min(low, score)), 2), round(float(max(high, score)), 2)]


def detailed_metrics(
    scored: Sequence[ScoredImage], classes: Sequence[str], image_root: str
) -> dict:
    """In percent. A class with nothing to measure has ``None``."""
    scored = sorted(scored, key=lambda image: image.path)
    counts = np.stack([_counts(image, len(classes)) for image in scored])
    correct, predicted, labelled = counts.sum(0)
    with np.errstate(invalid="ignore", divide="ignore"):
        columns = {
            "IoU": correct / (predicted + labelled - correct),
            "precision": correct / predicted,
            "recall": correct / labelled,
            "Dice": 2 * correct / (predicted + labelled),
        }
    regions = count_regions(
        np.concatenate([image.labelled for image in scored]),
        np.concatenate([image.predicted for image in scored]),
        len(classes),
    )
    return {
        "mIoU": _rounded(_mean_iou(counts.sum(0))),
        "interval": mean_iou_interval(counts),
        "classes": {
            name: {
                **{key: _rounded(100 * column[index]) for key, column in columns.items()},
                "pixels": int(labelled[index]),
                "regions": {key: int(column[index]) for key, column in regions.items()},
            }
            for index, name in enumerate(classes)
        },
        "images": {
            os.path.relpath(image.path, image_root): {
                "mIoU": _rounded(_mean_iou(own)),
                "aAcc": _rounded(100 - image.error),
                "sha256": file_digest(image.path)[:16] if os.path.isfile(image.path) else None,
            }
            for image, own in zip(scored, counts, strict=True)
        },
    }
