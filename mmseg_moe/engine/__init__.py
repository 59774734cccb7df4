"""Running a config: ``resolve`` fixes it, and ``SafeRunner`` carries it out."""

from . import hooks, loops, optimizers, schedules
from .runner import SafeRunner

__all__ = ["SafeRunner", "hooks", "loops", "optimizers", "schedules"]
