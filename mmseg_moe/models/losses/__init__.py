from .mixture_of_experts import LoadBalancingLoss, MixtureOfExpertsLoss
from .terms import UpsampleCrossEntropyLoss
