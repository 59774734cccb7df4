"""Running a config: ``resolve`` fixes it, and ``SafeRunner`` carries it out."""

from . import hooks, loops, optimizers, schedules
from .runner import SafeRunner
