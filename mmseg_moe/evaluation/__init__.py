"""Metrics, and analyses of a model's errors."""

from .mediation_metric import MediationMetric
from .scene_parsing_metric import SceneParsingMetric

__all__ = ["MediationMetric", "SceneParsingMetric"]
