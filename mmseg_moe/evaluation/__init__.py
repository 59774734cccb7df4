from .mediation import MediationMetric
from .scene_parsing import SceneParsingMetric

__all__ = ["MediationMetric", "SceneParsingMetric"]
