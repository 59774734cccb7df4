"""One image before the network, and after it."""

from typing import Any, NamedTuple

import numpy as np

from mmseg_moe.datasets.io.raster import Raster

from .familiarity import NOT_CHECKED

CONFIDENCE_STRIDE = 4  # a softmax at every pixel would cost more than the labels do


class Prepared(NamedTuple):
    """An image that is ready for the network.

    Attributes:
        pixels: At the model's scale, unless only MMSeg's own pipeline can make that.
        note: How its scale was chosen, where there was a choice. It continues "These images ...".
    """

    raster: Raster
    pixels: Any = None
    windows: Any = None
    note: str = ""


class Prediction(NamedTuple):
    """H×W class indices.

    Attributes:
        confidence: The top probability at every fourth row and column. NaN is no data.
        unfamiliar: Why the image is unlike the training images, if it is.
        probabilities: K×H×W, if they were asked for.
    """

    labels: np.ndarray
    confidence: np.ndarray
    unfamiliar: str = NOT_CHECKED
    probabilities: np.ndarray | None = None

    def mark_no_data(self, missing: np.ndarray, label: int) -> None:
        self.labels[missing] = label
        self.confidence[missing[::CONFIDENCE_STRIDE, ::CONFIDENCE_STRIDE]] = np.nan

    def mean_confidence(self, covered: np.ndarray | None = None, x: int = 0, y: int = 0) -> float:
        """Of the whole image, or of the pixels that a mask covers from this corner."""
        values = self.confidence
        if covered is not None:
            rows, columns = np.nonzero(covered)
            values = values[(rows + y) // CONFIDENCE_STRIDE, (columns + x) // CONFIDENCE_STRIDE]
        values = values[np.isfinite(values)]
        return round(float(values.mean()), 4) if len(values) else 0.0
