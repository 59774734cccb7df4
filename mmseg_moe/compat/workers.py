"""Loader workers: spawned ones cannot import MMSeg on mmcv-lite, and all die on Ctrl-C."""

import multiprocessing
import os
from collections.abc import Callable
from multiprocessing.context import SpawnContext, SpawnProcess

from torch.utils.data import DataLoader


class _Process(SpawnProcess):
    """Its class is the first thing that a worker unpickles, which imports ``compat``."""


class _Context(SpawnContext):
    Process = _Process


class WorkerStart:
    def __init__(self, seed_worker: Callable | None) -> None:
        self.seed_worker = seed_worker

    def __call__(self, worker: int) -> None:
        if hasattr(os, "setpgrp"):  # signals to the job are for the trainer, which saves first
            os.setpgrp()
        if self.seed_worker:
            self.seed_worker(worker)


def protect_workers(loader: DataLoader) -> DataLoader:
    if loader.num_workers:
        loader.worker_init_fn = WorkerStart(loader.worker_init_fn)
        if loader.multiprocessing_context is None and multiprocessing.get_start_method() != "fork":
            loader.multiprocessing_context = _Context()
    return loader
