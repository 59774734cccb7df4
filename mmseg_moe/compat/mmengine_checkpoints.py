"""From torch 2.6, which unpickles only listed types, mmengine cannot read its own checkpoints."""

from collections.abc import Callable

import numpy as np
import torch
from mmengine.logging import HistoryBuffer


def _history_statistic(owner: object, name: str) -> Callable:
    """Stand in for ``getattr``, with which a pickle could reach any object."""
    if owner is not HistoryBuffer or name not in ("min", "max", "mean", "current"):
        raise ValueError(f"A checkpoint may not look up the attribute '{name}'")
    return getattr(HistoryBuffer, name)


def allow_mmengine_checkpoints() -> None:
    if torch.__version__ < "2.6":
        return
    allowed: list = [HistoryBuffer, (_history_statistic, "builtins.getattr"), np.ndarray, np.dtype]
    allowed += [type(np.dtype(name)) for name in ("float64", "float32", "int64")]
    for example in (np.zeros(1), np.float64(0)):
        rebuild = example.__reduce__()[0]
        # The file may come from numpy 1 or from numpy 2.
        for core in ("core", "_core"):
            allowed.append((rebuild, f"numpy.{core}.multiarray.{rebuild.__name__}"))  # type: ignore[union-attr]
    torch.serialization.add_safe_globals(allowed)
