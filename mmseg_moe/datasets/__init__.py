from .benchmarks import ADE20KScenes, CamVidScenes, COCOScenes, VOCScenes
from .class_folders import ClassFolderDataset, PackClassInputs
from .scenes import SceneDataset
from .transforms import LoadSceneImage, LoadSceneMask

__all__ = [
    "ADE20KScenes",
    "COCOScenes",
    "CamVidScenes",
    "ClassFolderDataset",
    "LoadSceneImage",
    "LoadSceneMask",
    "PackClassInputs",
    "SceneDataset",
    "VOCScenes",
]
