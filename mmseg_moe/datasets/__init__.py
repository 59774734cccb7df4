"""Registered data sets and transforms, and the index of a user's data."""

from .class_folders import ClassFolderDataset, PackClassInputs
from .labelled_folder import LabelledFolder
from .scene_dataset import ADE20KScenes, CamVidScenes, COCOScenes, SceneDataset, VOCScenes
from .transforms import FitScale, LoadSceneBands, LoadSceneImage, LoadSceneMask, Relight, ScaleBands
