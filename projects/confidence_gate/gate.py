import torch
from mmseg.registry import MODELS
from torch import Tensor, nn


@MODELS.register_module()
class ConfidenceGate(nn.Module):
    """Weighs most the expert whose prediction has the least entropy.

    Args:
        sharpness: Where its learnt factor on the entropy starts.
    """

    def __init__(self, in_channels: int, experts: int, sharpness: float = 1.0) -> None:
        super().__init__()
        self.experts = experts
        self.sharpness = nn.Parameter(torch.tensor(float(sharpness)))
        self.preference = nn.Parameter(torch.zeros(experts, 1, 1))

    def forward(self, predictions: Tensor) -> Tensor:
        logits = predictions.float().unflatten(1, (self.experts, -1))
        entropy = -(logits.softmax(2) * logits.log_softmax(2)).sum(2)
        return (self.preference - self.sharpness * entropy).softmax(1)
