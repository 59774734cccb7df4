"""The image classifier of Mediated Experts: its model, data, phases, metric and predictor."""

from .data import ClassFolderDataset, PackClassInputs
from .metric import MediationMetric
from .model import MediatedClassifier
from .networks import CaffeNet
from .phases import MediatedPhaseHook

__all__ = [
    "CaffeNet",
    "ClassFolderDataset",
    "MediatedClassifier",
    "MediatedPhaseHook",
    "MediationMetric",
    "PackClassInputs",
]
