"""Importing this registers every part with MMSeg."""

from . import compat  # isort: skip  (first: MMSeg does not import on mmcv-lite without it)
from . import classification, data, evaluation, models, ops, report, training
from .inference import load_model

__all__ = [
    "classification",
    "compat",
    "data",
    "evaluation",
    "load_model",
    "models",
    "ops",
    "report",
    "training",
]
