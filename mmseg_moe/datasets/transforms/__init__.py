"""Pipeline steps. Photos are BGR bytes, as in MMSeg; other bands keep the file's order."""

from .fit_scale import FitScale
from .loading import LoadSceneBands, LoadSceneImage, LoadSceneMask, Relight, ScaleBands

__all__ = ["FitScale", "LoadSceneBands", "LoadSceneImage", "LoadSceneMask", "Relight", "ScaleBands"]
