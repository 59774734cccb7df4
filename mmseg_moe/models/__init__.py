from .backbones import VGG16, CaffeNet
from .heads import AHFAHead, ExplainableHead, MediatedHead, MoESPHead, MoESPPlusHead
from .losses import MixtureOfExpertsLoss, UpsampleCrossEntropyLoss
from .mediated_classifier import MediatedClassifier
from .segmentor import LeanEncoderDecoder, LeanTTAModel

__all__ = [
    "VGG16",
    "AHFAHead",
    "CaffeNet",
    "ExplainableHead",
    "LeanEncoderDecoder",
    "LeanTTAModel",
    "MediatedClassifier",
    "MediatedHead",
    "MixtureOfExpertsLoss",
    "MoESPHead",
    "MoESPPlusHead",
    "UpsampleCrossEntropyLoss",
]
