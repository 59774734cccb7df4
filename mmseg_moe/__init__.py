"""Mixture-of-experts scene parsing for MMSegmentation. Importing it registers every part.

The commands, such as ``mmseg_moe.train``, are imported when they are first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from . import compat  # isort: skip  (first: MMSeg does not import on mmcv-lite without it)
from . import datasets, engine, evaluation, models, ops
from .version import __version__

if TYPE_CHECKING:  # for editors
    from .apis.check import check
    from .apis.compare import compare
    from .apis.distill import distill
    from .apis.extend import extend
    from .apis.prepare import prepare
    from .apis.suggest import suggest
    from .apis.test import test
    from .apis.train import init, train
    from .inference.load_model import load_model

_COMMANDS = ("check", "compare", "distill", "extend", "prepare", "suggest", "test", "train")
_MODULE_OF = {name: f".apis.{name}" for name in _COMMANDS}
_MODULE_OF.update(init=".apis.train", load_model=".inference.load_model")

__all__ = [
    "__version__", "check", "compare", "compat", "datasets", "distill", "engine", "evaluation",
    "extend", "init", "load_model", "models", "ops", "prepare", "suggest", "test", "train",
]  # fmt: skip


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'mmseg_moe' has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF[name], __name__), name)


def __dir__() -> list[str]:
    return __all__
