"""Subclasses of MMSeg's segmentor and of its test-time augmentation, and the router."""

from .lean_encoder_decoder import LeanEncoderDecoder, LeanTTAModel
from .router import UncertaintyRouter
