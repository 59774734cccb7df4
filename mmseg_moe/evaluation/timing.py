import time
from collections.abc import Sequence

import numpy as np
from torch import nn

TIMED_PASSES = 4


def milliseconds(
    run: nn.Module, setting: str, thresholds: Sequence[float], batches: Sequence
) -> list[float]:
    """For each image at each T: every batch's best time. The Ts take turns, to share the noise."""
    best = np.full((len(batches), len(thresholds)), np.inf)
    count = np.zeros(len(batches))
    for _, batch, index in np.ndindex(TIMED_PASSES, *best.shape):
        setattr(run, setting, thresholds[index])
        start = time.perf_counter()
        count[batch] = len(run(batches[batch]).cpu())
        best[batch, index] = min(best[batch, index], time.perf_counter() - start)
    return (1000 * best.sum(0) / count.sum()).round(2).tolist()
