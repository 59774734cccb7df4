"""Registered backbones, heads, losses, segmentors and classifiers."""

from .backbones import VGG16, CaffeNet, DINOv2, SideBySide
from .classifiers import MediatedClassifier
from .decode_heads import (
    AHFAHead,
    ExplainableHead,
    ExtendedHead,
    FoldExpertsHead,
    MediatedHead,
    MoESPHead,
    MoESPPlusHead,
    UnlikeExpertsHead,
)
from .losses import LoadBalancingLoss, MixtureOfExpertsLoss, UpsampleCrossEntropyLoss
from .segmentors import LeanEncoderDecoder, LeanTTAModel, UncertaintyRouter
