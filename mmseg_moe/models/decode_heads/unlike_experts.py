from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmseg.registry import MODELS
from mmseg.utils import SampleList, add_prefix
from torch import Tensor, nn

from mmseg_moe.layers import Explanation, SoftmaxGate, mix
from mmseg_moe.ops.geometry import bilinear

from ..losses.decode import decode_losses
from .base import ExplainableHead


@MODELS.register_module()
class UnlikeExpertsHead(ExplainableHead):
    """Whole heads as experts, each on its own backbone of a ``SideBySide``, under Eq. 3's gate.

    Each expert learns alone, by ``loss_decode``, so that they go on differing. The gate learns
    from their answers, which it cannot change.

    From feature maps B×Cᵢ×Hᵢ×Wᵢ to logits B×K×h×w, at the first expert's size. It also takes the
    arguments of ``BaseDecodeHead``.

    Args:
        experts: A name and a head for each. The first by name sets the size of the output.
        gate: ``'prediction'``, or ``None`` for the mean of the log-probabilities.
        num_classes: It is passed on to each expert.
        gate_channels: The gate's hidden width.
    """

    def __init__(
        self,
        *,
        experts: Mapping[str, dict],
        num_classes: int,
        gate: str | None = None,
        gate_channels: int = 32,
        **kwargs: Any,
    ) -> None:
        super().__init__(1, 1, num_classes=num_classes, **kwargs)
        if gate not in ("prediction", None) or len(experts) < 2 or self.out_channels == 1:
            raise ValueError(
                "Give two or more experts, a channel for each class, and gate='prediction' or None"
            )
        self.names = sorted(experts)  # mmengine sorts the keys when it saves a config
        shared = {"num_classes": num_classes, "align_corners": self.align_corners}
        shared.update({key: kwargs[key] for key in {"loss_decode", "ignore_index"} & kwargs.keys()})
        heads = {name: MODELS.build({**shared, **experts[name]}) for name in self.names}
        self.experts: Any = nn.ModuleDict(heads)
        count = len(experts)
        self.gate = SoftmaxGate(count * num_classes, count, gate_channels) if gate else None

    def _weigh(self, logits: Sequence[Tensor]) -> Explanation:
        size = logits[0].shape[2:]
        resized = (bilinear(z.float(), size, self.align_corners) for z in logits)
        predictions = [z.log_softmax(1) for z in resized]
        if self.gate is None:
            weights = [torch.full_like(p[:, :1], 1 / len(predictions)) for p in predictions]
        else:
            weights = list(self.gate(torch.cat(predictions, 1).exp()).split(1, 1))
        return Explanation(mix(predictions, weights), predictions, weights, self.names)

    def explain(self, inputs: Sequence[Tensor]) -> Explanation:
        return self._weigh([expert(inputs) for expert in self.experts.values()])

    def loss(
        self,
        inputs: Sequence[Tensor],
        batch_data_samples: SampleList,
        train_cfg: dict | None = None,
    ) -> dict:
        target = self._stack_batch_gt(batch_data_samples)[:, 0]
        losses = {}
        answers = []
        for name, expert in self.experts.items():
            logits = expert(inputs)
            losses.update(add_prefix(decode_losses(expert, logits, target), name))
            answers.append(logits.detach())
        if self.gate is not None:
            losses.update(decode_losses(self, self._weigh(answers).logits, target))
        return losses
