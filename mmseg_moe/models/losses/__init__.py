from .mixture_of_experts import MixtureOfExpertsLoss
from .terms import UpsampleCrossEntropyLoss
