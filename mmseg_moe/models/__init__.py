from .backbones import VGG16, DINOv2, SideBySide
from .heads import (
    AHFAHead,
    ExplainableHead,
    ExtendedHead,
    MediatedHead,
    MoESPHead,
    MoESPPlusHead,
    UnlikeExpertsHead,
)
from .losses import MixtureOfExpertsLoss, UpsampleCrossEntropyLoss
from .segmentor import LeanEncoderDecoder
from .tta import LeanTTAModel

__all__ = [
    "VGG16",
    "AHFAHead",
    "DINOv2",
    "ExplainableHead",
    "ExtendedHead",
    "LeanEncoderDecoder",
    "LeanTTAModel",
    "MediatedHead",
    "MixtureOfExpertsLoss",
    "MoESPHead",
    "MoESPPlusHead",
    "SideBySide",
    "UnlikeExpertsHead",
    "UpsampleCrossEntropyLoss",
]
