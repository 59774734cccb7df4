"""Stopping a run whose loss is no longer a number."""

from typing import Any

import torch
from mmengine.runner import EpochBasedTrainLoop, Runner
from mmseg.registry import HOOKS

from mmseg_moe.utils.errors import InputError

from ..loops.resumable_loop import LossReaderHook


@HOOKS.register_module()
class FiniteLossHook(LossReaderHook):
    """Stops at a loss that is not finite, before the checkpoint hook can save its effects.

    In fp16 the loss scaler skips such a step, so only a long row of them ends the run.
    """

    priority = "HIGHEST"
    MAX_OVERFLOWS = 50

    def before_train(self, runner: Runner) -> None:
        scaler = getattr(runner.optim_wrapper, "loss_scaler", None)
        self._skips = scaler is not None and scaler.is_enabled()
        self._overflows = 0
        # An overflow in the forward pass reaches BatchNorm's statistics, which no scaler guards.
        self._statistics = [
            b for b in runner.model.buffers() if self._skips and b.is_floating_point()
        ]
        self._intact = [buffer.clone() for buffer in self._statistics]

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: dict | None = None
    ) -> None:
        if not outputs or "loss" not in outputs:
            return
        finite = bool(torch.isfinite(outputs["loss"]).all())
        self._overflows = 0 if finite else self._overflows + 1
        if self._statistics:
            pair = (self._intact, self._statistics) if finite else (self._statistics, self._intact)
            torch._foreach_copy_(*pair)
        # A rank that stops alone still stops the job: torchrun ends the others.
        if self._overflows > self.MAX_OVERFLOWS * self._skips:
            iteration = (
                runner.iter + 1
                if isinstance(runner.train_loop, EpochBasedTrainLoop)
                else batch_idx + 1
            )
            raise InputError(
                f"The loss is {float(outputs['loss'].detach())} at iteration {iteration}. "
                "Training has stopped, and saved checkpoints are intact. Try a lower learning rate."
            )
