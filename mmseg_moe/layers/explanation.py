from dataclasses import dataclass, field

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
    """

    logits: Tensor
    predictions: list[Tensor]
    weights: list[Tensor]
    names: list[str]
    stage_weights: list[Tensor] = field(default_factory=list)
    mixture: "Explanation | None" = None

    def parts(self) -> list[tuple[str, Tensor, Tensor]]:
        """The name, prediction and weight of everything weighed, a nested mixture included."""
        own = list(zip(self.names, self.predictions, self.weights, strict=True))
        return own + (self.mixture.parts() if self.mixture else [])
