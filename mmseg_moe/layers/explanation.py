from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor


@dataclass
class Explanation:
    """How a head reached its logits.

    Attributes:
        logits: B×K×h×w, as ``forward`` returns them.
        predictions: B×K×h×w logits of each expert, or of each level from fine to coarse.
        weights: B×1×h×w, one for each prediction and of its size.
        names: A caption for each prediction.
        stage_weights: AHFA's weights on its intermediate sums (Eq. 10), fine to coarse.
        mixture: In the ``plus`` head, the explanation of the coarsest level.
        looked: B×1×h×w, which is 1 where a router had the backbone look closely.
    """

    logits: Tensor
    predictions: list[Tensor]
    weights: list[Tensor]
    names: list[str]
    stage_weights: list[Tensor] = field(default_factory=list)
    mixture: "Explanation | None" = None
    looked: Tensor | None = None

    def parts(self) -> list[tuple[str, Tensor, Tensor]]:
        """The name, prediction and weight of everything weighed, a nested mixture included."""
        own = list(zip(self.names, self.predictions, self.weights, strict=True))
        return own + (self.mixture.parts() if self.mixture else [])


def mean_explanation(explanations: Sequence[Explanation]) -> Explanation:
    """Of heads that are built alike, part by part."""

    def means(lists: Iterable[list[Tensor]]) -> list[Tensor]:
        return [torch.stack(parts).mean(0) for parts in zip(*lists, strict=True)]

    mixtures = [own.mixture for own in explanations if own.mixture]
    return Explanation(
        logits=torch.stack([own.logits for own in explanations]).mean(0),
        predictions=means(own.predictions for own in explanations),
        weights=means(own.weights for own in explanations),
        names=explanations[0].names,
        stage_weights=means(own.stage_weights for own in explanations),
        mixture=mean_explanation(mixtures) if mixtures else None,
    )
