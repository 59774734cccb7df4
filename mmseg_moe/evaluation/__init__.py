from .scene_parsing import SceneParsingMetric

__all__ = ["SceneParsingMetric"]
