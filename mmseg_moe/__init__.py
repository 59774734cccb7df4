"""Mixture-of-experts scene parsing for MMSegmentation. Importing it registers every part."""

from . import compat  # isort: skip  (first: MMSeg does not import on mmcv-lite without it)
from . import datasets, engine, evaluation, models, ops
from .inference.load_model import load_model
from .version import __version__

__all__ = [
    "__version__",
    "compat",
    "datasets",
    "engine",
    "evaluation",
    "load_model",
    "models",
    "ops",
]
