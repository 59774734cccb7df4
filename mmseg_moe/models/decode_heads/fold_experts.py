from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from mmseg.registry import MODELS
from mmseg.structures import SegDataSample
from mmseg.utils import SampleList
from torch import Tensor, nn

from mmseg_moe.layers import Explanation
from mmseg_moe.layers.explanation import mean_explanation

from .base import ExplainableHead
from .moe_sp_plus import MoESPPlusHead


@MODELS.register_module()
class FoldExpertsHead(ExplainableHead):
    """Several ``plus`` heads on one frozen backbone, each blind to one fold of the images.

    So every image trains the model, and can also be scored, by the head that never saw it. A new
    image gets the mean of their probabilities. Samples name their fold in their ``metainfo``.

    From feature maps B×Cᵢ×Hᵢ×Wᵢ to logits B×K×h×w. The first map has ``folds`` times the channels
    that ``in_channels`` states, and each head reads its own share, so that no layer that learns
    is common to two. It also takes the arguments of ``MoESPPlusHead``.

    Args:
        folds: How many heads there are.
    """

    def __init__(
        self, in_channels: Sequence[int], channels: int, *, folds: int = 4, **kwargs: Any
    ) -> None:
        shared = ("num_classes", "ignore_index", "align_corners")
        super().__init__(1, 1, **{key: kwargs[key] for key in shared if key in kwargs})
        heads = [MoESPPlusHead(in_channels, channels, **kwargs) for _ in range(folds)]
        self.experts: Any = nn.ModuleList(heads)
        if self.experts[0].out_channels == 1:
            raise ValueError("FoldExpertsHead needs a channel for each class")
        self._asked = list(range(folds))

    @contextmanager
    def blind_to(self, fold: int | None) -> Iterator[None]:
        """Within it, only the head that never saw this fold predicts. ``None`` changes nothing."""
        before = self._asked
        if fold is not None:
            self._asked = [fold]
        try:
            yield
        finally:
            self._asked = before

    def _inputs_of(self, fold: int, inputs: Sequence[Tensor]) -> list[Tensor]:
        return [inputs[0].chunk(len(self.experts), 1)[fold], *inputs[1:]]

    def _combine(self, logits: Sequence[Tensor]) -> Tensor:
        # In a mean of logits, a head that never saw a rare class would veto it.
        probabilities = torch.stack([own.float().softmax(1) for own in logits])
        return torch.log(probabilities.mean(0) + 1e-12)

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        return self._combine([self.experts[k](self._inputs_of(k, inputs)) for k in self._asked])

    def explain(self, inputs: Sequence[Tensor]) -> Explanation:
        parts = [self.experts[k].explain(self._inputs_of(k, inputs)) for k in self._asked]
        result = mean_explanation(parts)
        result.logits = self._combine([part.logits for part in parts])
        return result

    def loss(
        self,
        inputs: Sequence[Tensor],
        batch_data_samples: SampleList,
        train_cfg: dict | None = None,
    ) -> dict:
        totals: dict[str, Tensor] = {}
        for fold, expert in enumerate(self.experts):
            rows = [n for n, sample in enumerate(batch_data_samples) if sample.get("fold") != fold]
            samples = [batch_data_samples[row] for row in rows]
            if not rows:  # DDP wants every parameter reached
                rows = [0]
                samples = [self._without_labels(batch_data_samples[0])]
            maps = self._inputs_of(fold, inputs)
            if len(rows) < len(batch_data_samples):
                maps = [torch.cat([x[row : row + 1] for row in rows]) for x in maps]
            for name, value in expert.loss(maps, samples).items():
                totals[name] = totals.get(name, 0) + value / len(self.experts)
        return totals

    def _without_labels(self, sample: SegDataSample) -> SegDataSample:
        labels = torch.full_like(sample.gt_sem_seg.data, self.ignore_index)
        return SegDataSample(gt_sem_seg=sample.gt_sem_seg.new(data=labels))
