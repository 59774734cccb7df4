"""One image's labels, with how sure the model is of them."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mmseg_moe.ops import banded_logits as bands

CONFIDENCE_STRIDE = 4  # a softmax at every pixel would cost more than the labels do


class Prediction(NamedTuple):
    """H×W class indices.

    Attributes:
        confidence: The top probability at every fourth row and column. NaN is no data.
    """

    labels: np.ndarray
    confidence: np.ndarray

    @classmethod
    def from_logits(
        cls, logits: bands.BandedLogits, threshold: float | None, dtype: torch.dtype
    ) -> "Prediction":
        confidence = []

        def read(start: int, stop: int) -> Tensor:
            band = logits.read(start, stop)
            sample = band[-start % CONFIDENCE_STRIDE :: CONFIDENCE_STRIDE, ::CONFIDENCE_STRIDE]
            if logits.classes == 1:
                sample = F.pad(sample, (1, 0))
            confidence.append(sample.softmax(2).amax(2))
            return band

        labels = bands.labels([logits._replace(read=read)], threshold, dtype)
        return cls(labels.cpu().numpy(), torch.cat(confidence).cpu().numpy())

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
