from .mixture_of_experts import MixtureOfExpertsLoss
from .upsample_cross_entropy import UpsampleCrossEntropyLoss

__all__ = ["MixtureOfExpertsLoss", "UpsampleCrossEntropyLoss"]
