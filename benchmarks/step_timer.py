"""A hook that times a real run's steps and validations, for ``gpu_speed``."""

import json
import time
from pathlib import Path
from typing import Any

import torch
from mmengine.device import get_device
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmseg.registry import HOOKS

from mmseg_moe.engine.loops.resumable_loop import loop_notes
from mmseg_moe.utils.machine import synchronize


def _now() -> float:
    synchronize(get_device())
    return time.perf_counter()


@HOOKS.register_module()
class StepTimerHook(Hook):
    """Writes ``ready`` in the work directory, waits for ``go``, and leaves ``times.json``.

    So several runs can start up and compile together, and then be timed one at a time.

    Args:
        pause_at: The step before which it waits.
        timed_from: The first timed step. By then, the loader has used up its head start.
        validations: How many to time after the last step.
    """

    def __init__(self, pause_at: int, timed_from: int, validations: int) -> None:
        self.pause_at = pause_at
        self.timed_from = timed_from
        self.validations = validations

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        if batch_idx == self.pause_at:
            _now()
            Path(runner.work_dir, "ready").touch()
            while not Path(runner.work_dir, "go").exists():
                time.sleep(0.05)
        if batch_idx == self.timed_from:
            self.start = _now()

    def after_train(self, runner: Runner) -> None:
        step_ms = 1000 * (_now() - self.start) / (runner.iter - self.timed_from)
        image_ms = []
        torch.backends.cudnn.benchmark = False  # it would try every kernel for each image size
        for _ in range(self.validations):
            start = _now()
            runner.val_loop.run()
            image_ms.append(1000 * (_now() - start) / len(runner.val_dataloader.dataset))
        step = loop_notes(runner).get("Step", "plain")
        times = {"step_ms": step_ms, "image_ms": image_ms, "step": step}
        Path(runner.work_dir, "times.json").write_text(json.dumps(times))
