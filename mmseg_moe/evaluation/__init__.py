"""Metrics, and analyses of a model's errors."""

from .metrics import MediationMetric, SceneParsingMetric
