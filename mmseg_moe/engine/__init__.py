"""Running a config: ``resolve`` fixes it, and ``SafeRunner`` carries it out."""

from . import hooks, loops, optimizers, schedulers
from .runner import SafeRunner

__all__ = ["SafeRunner", "hooks", "loops", "optimizers", "schedulers"]
