from .benchmarks import ADE20KScenes, CamVidScenes, COCOScenes, VOCScenes
from .scenes import LabelledFolder, SceneDataset
from .transforms import FitScale, LoadSceneBands, LoadSceneImage, LoadSceneMask, Relight, ScaleBands

__all__ = [
    "ADE20KScenes",
    "COCOScenes",
    "CamVidScenes",
    "FitScale",
    "LabelledFolder",
    "LoadSceneBands",
    "LoadSceneImage",
    "LoadSceneMask",
    "Relight",
    "ScaleBands",
    "SceneDataset",
    "VOCScenes",
]
