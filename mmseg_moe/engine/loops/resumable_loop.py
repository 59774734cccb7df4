from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import islice
from typing import Any

import torch
from mmengine.dataset import InfiniteSampler
from mmengine.hooks import CheckpointHook, Hook, LoggerHook, RuntimeInfoHook
from mmengine.runner import IterBasedTrainLoop, Runner, set_random_seed
from mmengine.runner.loops import _InfiniteDataloaderIterator
from mmseg.registry import LOOPS
from torch import Tensor, nn

from ..loader_defaults import with_loader_defaults

# Python runs this far ahead of a GPU. More would gain nothing, and blur the times in the log.
MAX_STEPS_AHEAD = 3


class LossReaderHook(Hook):
    """A hook whose ``after_train_iter`` may come a few steps late, with that step's values.

    It reads them on the CPU, so the GPU need not stand still for it. It has always heard of every
    step by the time that a run logs, saves or validates.
    """


def _reads_losses(hook: Hook) -> bool:
    return isinstance(hook, LossReaderHook) or type(hook) is RuntimeInfoHook


class _OutputsInTransit:
    """A step's logged values, on their way to the CPU in one transfer."""

    def __init__(self, step: int, outputs: dict) -> None:
        self.step = step
        self._outputs = outputs
        self._keys = [k for k, v in outputs.items() if isinstance(v, Tensor) and v.numel() == 1]
        self._arrival = None
        scalars = [outputs[key].detach().float().reshape(()) for key in self._keys]
        values = torch.stack(scalars) if scalars else torch.empty(0)
        self._values = values.to("cpu", non_blocking=values.is_cuda)
        if values.is_cuda:
            self._arrival = torch.cuda.Event()
            self._arrival.record()

    def has_arrived(self) -> bool:
        return self._arrival is None or self._arrival.query()

    def read(self) -> dict:
        if self._arrival is not None:
            self._arrival.synchronize()
        return {**self._outputs, **dict(zip(self._keys, self._values, strict=True))}


@LOOPS.register_module()
class ResumableTrainLoop(IterBasedTrainLoop):
    """An ``IterBasedTrainLoop`` that resumes at once, and lets a GPU work between logs.

    It resumes by skipping the indices of past batches, where mmengine loads them all again.

    Attributes:
        notes: Rows for the printed plan, on what the loop has chosen.
    """

    dataloader_iterator: Iterator

    def __init__(self, runner: Runner, dataloader: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(runner, with_loader_defaults(dataloader, training=True), *args, **kwargs)
        self.notes: dict[str, str] = {}
        self._unread: deque[_OutputsInTransit] = deque()

    def _has_own_seed(self) -> bool:
        return self.runner._randomness_cfg.get("diff_rank_seed", False)

    def seek_sampler(self) -> Iterator[int]:
        """Move the ``InfiniteSampler`` to the current step, and return its indices from there."""
        loader = self.dataloader
        # Workers hold batches from the old position.
        self.dataloader_iterator = iter(())
        loader._iterator = None
        # The ranks take turns in one order, so they need one seed for it where their own differ.
        if "seed" not in self.runner.cfg.get("train_dataloader", {}).get("sampler", {}):
            loader.sampler.seed = self.runner.seed - self.runner.rank * self._has_own_seed()
        loader.sampler.indices = loader.sampler._indices_of_rank()
        deque(islice(loader.sampler.indices, self._iter * loader.batch_size), maxlen=0)
        return loader.sampler.indices

    def batches(self) -> Iterator:
        """The batches from the current step on."""
        loader = self.dataloader
        must_seek = self._iter or self._has_own_seed()
        if not (must_seek and isinstance(loader.sampler, InfiniteSampler)):
            return islice(self.dataloader_iterator, self._iter, None)
        self.seek_sampler()
        # New random numbers too, or the first batches' augmentations would come round again.
        seed = (self.runner.seed + self._iter) % 2**31
        set_random_seed(seed, deterministic=self.runner.deterministic)
        seed_worker = getattr(loader.worker_init_fn, "seed_worker", loader.worker_init_fn)
        if seed_worker:
            seed_worker.keywords["seed"] = seed
        return _InfiniteDataloaderIterator(loader)

    def run(self) -> nn.Module:
        runner = self.runner
        batches = self.batches()
        runner.call_hook("before_train")
        runner.call_hook("before_train_epoch")
        if self._iter == self._max_iters:
            self._validate()  # the run may have been stopped in its last validation
        while self._iter < self._max_iters and not self.stop_training:
            self.enter_training_mode()
            self.run_iter(next(batches))
            self._decide_current_val_interval()
            if self._iter % self.val_interval == 0 or self._iter == self._max_iters:
                self._validate()
        self.read_losses()
        runner.call_hook("after_train_epoch")
        runner.call_hook("after_train")
        return runner.model

    def enter_training_mode(self) -> None:
        self.runner.model.train()

    def step(self, data_batch: Any) -> dict:
        return self.runner.model.train_step(data_batch, optim_wrapper=self.runner.optim_wrapper)

    def validating(self) -> AbstractContextManager:
        return nullcontext()

    def _validate(self) -> None:
        self.read_losses()
        if self.runner.val_loop is not None and self._iter >= self.val_begin:
            with self.validating():
                self.runner.val_loop.run()

    def read_losses(self, leave: int = 0) -> None:
        """Give the hooks that read losses every step's, but for the last ``leave`` if still due."""
        while self._unread and (len(self._unread) > leave or self._unread[0].has_arrived()):
            transit = self._unread.popleft()
            outputs = transit.read()
            for hook in filter(_reads_losses, self.runner.hooks):
                hook.after_train_iter(self.runner, transit.step, None, outputs)

    def _logs_or_saves_now(self, hook: Hook) -> bool:
        if not isinstance(hook, LoggerHook | CheckpointHook):
            return False
        done = self._iter + 1
        since_first = done - getattr(hook, "save_begin", 0)
        return done == self._max_iters or (hook.interval > 0 and since_first % hook.interval == 0)

    def run_iter(self, data_batch: Any) -> None:
        step = {"batch_idx": self._iter, "data_batch": data_batch}
        self.runner.call_hook("before_train_iter", **step)
        outputs = self.step(data_batch)
        self._unread.append(_OutputsInTransit(self._iter, outputs))
        # An overflow in fp16 has to be undone before the next step.
        may_overflow = hasattr(self.runner.optim_wrapper, "loss_scaler")
        self.read_losses(leave=0 if may_overflow else MAX_STEPS_AHEAD)
        for hook in self.runner.hooks:
            if self._logs_or_saves_now(hook):
                self.read_losses()
            if not _reads_losses(hook):
                hook.after_train_iter(self.runner, **step, outputs=outputs)
        self._iter += 1


def loop_notes(runner: Runner) -> dict[str, str]:
    loop = runner.train_loop
    return loop.notes if isinstance(loop, ResumableTrainLoop) else {}
