"""Each expert's own accuracy, and how much the gate trusts it on each class."""

from collections import defaultdict

import numpy as np
import torch
import torch.nn.functional as F
from prettytable import PrettyTable
from torch import Tensor

from mmseg_moe.layers import Explanation
from mmseg_moe.models.losses.terms import two_class_logits
from mmseg_moe.ops import banded_logits as rows

from .pixel_counts import count_pixels, summary


class ExpertReport:
    def __init__(self, classes: list[str], ignore_index: int, align_corners: bool) -> None:
        self.classes = classes
        self.ignore_index = ignore_index
        self.align_corners = align_corners
        self.counts: dict[str, np.ndarray] = defaultdict(int)  # type: ignore[arg-type]
        self.weight_sums: dict[str, np.ndarray] = defaultdict(int)  # type: ignore[arg-type]

    def _labels(self, logits: Tensor, size: torch.Size) -> Tensor:
        source = rows.stored(two_class_logits(logits)[0])
        return rows.labels([rows.resized(source, size, self.align_corners)])

    def add(self, explanation: Explanation, label: Tensor) -> None:
        """Take one image's explanation, and its H×W labels."""
        label = label.to(explanation.logits.device)
        labelled = label != self.ignore_index
        classes = len(self.classes)
        predictions = {"all together": self._labels(explanation.logits, label.shape)}
        best = predictions["all together"]
        for name, logits, weight in explanation.parts():
            predictions[name] = self._labels(logits, label.shape)
            best = torch.where(predictions[name] == label, label, best)
            weight = F.interpolate(
                weight.float(), label.shape, mode="bilinear", align_corners=self.align_corners
            )[0, 0]
            sums = (
                label[labelled].cpu().bincount(weight[labelled].cpu().double(), minlength=classes)
            )
            self.weight_sums[name] += sums.cpu().numpy()
        # What a gate could reach if it knew the answers.
        predictions["oracle"] = best
        for name, prediction in predictions.items():
            self.counts[name] += count_pixels(prediction, label, classes, self.ignore_index)

    def result(self) -> dict:
        pixels = self.counts["all together"][2]
        seen = np.flatnonzero(pixels)
        return {
            "mIoU": {name: summary(counts)["mIoU"] for name, counts in self.counts.items()},
            "weights": {
                name: {self.classes[k]: round(float(sums[k] / pixels[k]), 3) for k in seen}
                for name, sums in self.weight_sums.items()
            },
        }

    def __str__(self) -> str:
        result = self.result()
        scores = result["mIoU"]
        weights = result["weights"]
        table = PrettyTable(["Mean weight on", *weights], align="r")
        for name in next(iter(weights.values())):
            table.add_row([name, *(f"{column[name]:.2f}" for column in weights.values())])
        return f"{table}\nmIoU: " + ", ".join(f"{name} {s:.2f}" for name, s in scores.items())
