"""Mixture-of-experts scene parsing for MMSegmentation. Importing it registers every part."""

from . import compat  # isort: skip  (first: MMSeg does not import on mmcv-lite without it)
from . import datasets, engine, evaluation, models, ops
from .apis.check import check
from .apis.compare import compare
from .apis.distill import distill
from .apis.extend import extend
from .apis.prepare import prepare
from .apis.suggest import suggest
from .apis.test import test
from .apis.train import init, train
from .inference.load_model import load_model
from .version import __version__

__all__ = [
    "__version__",
    "check",
    "compare",
    "compat",
    "datasets",
    "distill",
    "engine",
    "evaluation",
    "extend",
    "init",
    "load_model",
    "models",
    "ops",
    "prepare",
    "suggest",
    "test",
    "train",
]
