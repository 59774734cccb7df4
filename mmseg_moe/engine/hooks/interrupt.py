"""Ctrl-C and SIGTERM finish the step, save, and say how to resume. A second Ctrl-C is at once."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from mmengine.hooks import CheckpointHook, Hook
from mmengine.runner import IterBasedTrainLoop, Runner
from torch import distributed

from mmseg_moe.utils import Stopped, command

from ..loops.resumable_loop import ResumableTrainLoop


class _StopHook(Hook):
    priority = "LOWEST"

    def __init__(self) -> None:
        self.signal = 0
        self.stepping = False
        self.group = None
        self.process = os.getpid()

    def receive(self, number: int, frame: object) -> None:
        if os.getpid() != self.process:  # a loader that has just been forked
            return
        if not self.stepping or self.signal == number == signal.SIGINT:
            raise Stopped(number)
        self.signal = number

    def before_train(self, runner: Runner) -> None:
        if runner.world_size > 1:  # on the CPU, so that asking does not wait for a GPU
            self.group = distributed.new_group(backend="gloo")

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        self.stepping = True

    def after_train_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        self._stop_if_asked(runner, runner.iter + 1)

    def after_val_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        if not runner.distributed:  # ranks may have unequal numbers of batches
            self._stop_if_asked(runner, runner.iter)

    def _stop_if_asked(self, runner: Runner, done: int) -> None:
        asked = torch.tensor(self.signal)
        if self.group is not None:  # all ranks must stop at one step
            distributed.all_reduce(asked, distributed.ReduceOp.MAX, self.group)
        if not asked:
            return
        if isinstance(runner.train_loop, ResumableTrainLoop):
            runner.train_loop.read_losses()  # one that is not finite must prevent the save
        saved = "Its last checkpoint is intact"
        if isinstance(runner.train_loop, IterBasedTrainLoop):
            for hook in (hook for hook in runner.hooks if isinstance(hook, CheckpointHook)):
                hook._save_checkpoint_with_step(runner, done, {"epoch": runner.epoch, "iter": done})
                saved = f"It is saved at step {done}"
        if self.group is not None:
            distributed.barrier(self.group)
        folder = runner.cfg.work_dir
        source = [] if runner.plan.args.get("config") else [runner.cfg.filename or "CONFIG"]
        again = command("train", *source, "--work-dir", folder, "--resume")
        if runner.cfg.get("extend_from"):
            again = "the same command, with --resume"
        raise Stopped(int(asked), f"The run has stopped. {saved}. To go on:\n  {again}")


@contextmanager
def saving_on_signals(runner: Runner) -> Iterator[None]:
    hook = _StopHook()
    runner.register_hook(hook)
    main = threading.current_thread() is threading.main_thread()
    numbers = [n for n in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(n) != signal.SIG_IGN]
    before = {number: signal.signal(number, hook.receive) for number in numbers if main}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
