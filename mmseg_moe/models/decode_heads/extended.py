from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmseg.registry import MODELS
from mmseg.utils import SampleList
from torch import Tensor, nn

from mmseg_moe.layers import Explanation, Role, Roles
from mmseg_moe.ops.geometry import bilinear

from ..losses.decode import decode_losses
from .base import ExplainableHead

NEVER = -30.0  # the log-probability of a class that a network does not know


@MODELS.register_module()
class ExtendedHead(ExplainableHead):
    """A trained head that never changes, and a new expert that may claim pixels from it.

    The expert answers with one of its ``claims`` or with "none of these", whose probability the
    old head shares out: p(k) = q(none)·old(k) + q(k). So the old head's answers stand wherever
    nothing new is labelled, and labels outside ``claims`` all mean "none of these". A mediator
    reads the old answer too, and learns where it speaks for or against each claim.

    From feature maps B×Cᵢ×Hᵢ×Wᵢ to logits B×K×h×w, for the old classes and then the new. It also
    takes the arguments of ``BaseDecodeHead``.

    Args:
        base: The trained head. Its classes are the first of ``num_classes``.
        expert: A head, to which ``num_classes`` is added.
        claims: The class ids that the expert may give: the new ones, and any old ones.
        loss_decode: On the expert's classes, "none of these" first.
    """

    def __init__(
        self, *, base: dict, expert: dict, claims: Sequence[int], num_classes: int, **kwargs: Any
    ) -> None:
        super().__init__(1, 1, num_classes=num_classes, **kwargs)
        self.claims = list(claims)
        self.base = MODELS.build(base).requires_grad_(False)
        self.expert = MODELS.build({**expert, "num_classes": 1 + len(claims)})
        self.mediator = nn.Conv2d(max(self.base.num_classes, 2), 1 + len(claims), 3, padding=1)
        for parameter in self.mediator.parameters():
            nn.init.zeros_(parameter)
        places = torch.zeros(max(num_classes, self.ignore_index + 1), dtype=torch.int64)
        places[list(claims)] = torch.arange(len(claims)) + 1
        places[self.ignore_index] = self.ignore_index
        self.places: Tensor
        self.register_buffer("places", places, persistent=False)

    def roles(self) -> Roles:
        return {Role.EXPERT: [self.expert, self.mediator]}

    def train(self, mode: bool = True) -> "ExtendedHead":
        super().train(mode)
        self.base.eval()
        return self

    def _opinions(self, inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """The old head's log-probabilities, and the expert's logits once mediated."""
        old = self.base(inputs).float()
        new = self.expert(inputs).float()
        if self.base.out_channels == 1:
            old = F.pad(old - torch.tensor(self.base.threshold).logit(), (0, 0, 0, 0, 1, 0))
        old = bilinear(old, new.shape[2:], self.base.align_corners)
        return old.log_softmax(1), new + self.mediator(old.softmax(1))

    def explain(self, inputs: Sequence[Tensor]) -> Explanation:
        old, new = self._opinions(inputs)
        new = new.log_softmax(1)
        places = self.places[: self.num_classes]
        added = self.num_classes - max(self.base.num_classes, 2)
        old = F.pad(old, (0, 0, 0, 0, 0, added), value=NEVER)
        claimed = new[:, places].masked_fill((places == 0)[:, None, None], NEVER)
        logits = torch.stack([old + new[:, :1], claimed]).logsumexp(0)
        unclaimed = new[:, :1].exp()
        names = ["old model", "new expert"]
        return Explanation(logits, [old, claimed], [unclaimed, 1 - unclaimed], names)

    def loss(
        self,
        inputs: Sequence[Tensor],
        batch_data_samples: SampleList,
        train_cfg: dict | None = None,
    ) -> dict:
        target = self.places[self._stack_batch_gt(batch_data_samples)[:, 0]]
        return decode_losses(self, self._opinions(inputs)[1], target)
