"""Subclasses of MMSeg's segmentor and of its test-time augmentation."""

from .lean_encoder_decoder import LeanEncoderDecoder, LeanTTAModel
