"""Hooks that stop a run before it can give a wrong number."""

from pathlib import Path
from typing import Any

import torch
from mmengine.dist import broadcast
from mmengine.hooks import Hook
from mmengine.runner import BaseLoop, EpochBasedTrainLoop, Runner
from mmseg.registry import HOOKS

from mmseg_moe import checkpoint as weights
from mmseg_moe.datasets.analysis.check import CheckResult, config_problems
from mmseg_moe.datasets.problems import raise_problems
from mmseg_moe.datasets.provenance import SHORT_DIGEST, Provenance
from mmseg_moe.utils import InputError, say_notes

from ..loops.resumable_loop import LossReaderHook
from ..process_group import on_first_rank
from ..run_state import read_once, state_of, unwrap_model


def _compare_with_earlier_data(before: set[str], train: list[CheckResult]) -> list[str]:
    now = {stats.digest[:SHORT_DIGEST] for result in train for stats in result.samples}
    if not (before and now) or before == now:
        return []
    scans = [scan for result in train if result.index for scan in result.index.scans]
    at_hand = now | {stats.digest[:SHORT_DIGEST] for scan in scans for stats in scan.samples}
    kept = len(before & now)
    if 2 * len(before & at_hand) < len(before):
        raise InputError(
            f"The run trained on other data: only {kept} of its {len(before)} images are in "
            "train_dataloader's data_root now. Choose another --work-dir, and see --fine-tune."
        )
    sizes = f"had {len(before)} images, and has {len(now)}"
    return [f"The training data {sizes}, {kept} of them the same"]


def _check_loops(runner: Runner) -> list[str]:
    """Raise the data's problems, or return the notes on it."""
    loops = {"train": runner._train_loop, "val": runner._val_loop, "test": runner._test_loop}
    results: dict[str, list[CheckResult]] = {}
    problems = []
    for split, loop in loops.items():
        if isinstance(loop, BaseLoop):  # or else it is not built, since it will not run
            results[split] = read_once(runner, loop.dataloader.dataset)
            problems += [problem for result in results[split] for problem in result.problems]
            metrics = () if split == "train" else loop.evaluator.metrics
            problems += config_problems(unwrap_model(runner), loop.dataloader.dataset, metrics)
    raise_problems(problems)
    every = [result for of_split in results.values() for result in of_split]
    indexes = {id(result.index): result.index for result in every if result.index}
    notes = [note for index in indexes.values() for note in index.summary("train" in results)]
    notes += [note for result in every for note in result.notes]
    before = Provenance.from_meta(state_of(runner).resumed_meta).trained_on
    return notes + _compare_with_earlier_data(before, results.get("train", []))


@HOOKS.register_module()
class DataCheckHook(Hook):
    """Reads all data before training or testing starts, unless it is unchanged since last read."""

    priority = "HIGHEST"

    def before_run(self, runner: Runner) -> None:
        """Ahead of the backbone's weights, which may take long to download."""
        state = state_of(runner)
        notes = on_first_rank(lambda: _check_loops(runner))
        state.data_notes = list(dict.fromkeys(notes + state.data_notes))
        runner.logger.info("\n".join(["The data is checked.", *state.data_notes]))
        say_notes(state.data_notes)


@HOOKS.register_module()
class CheckpointFitHook(Hook):
    """Under mmengine's runner, refuses the checkpoints that ``SafeRunner`` would."""

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        if state_of(runner).plan:
            return
        training = isinstance(runner._train_loop, BaseLoop)
        loop = runner._train_loop if training else runner._test_loop
        dataset = loop.dataloader.dataset if isinstance(loop, BaseLoop) else None
        meta = getattr(dataset, "metainfo", {})
        state = checkpoint.get("state_dict", checkpoint)
        state = {key.removeprefix("module."): tensor for key, tensor in state.items()}
        content = {"state_dict": state, "meta": checkpoint.get("meta", {})}
        source = weights.Checkpoint("The checkpoint", Path(), content)
        policy = weights.START if training and not runner._resume else weights.TEST
        config = runner.cfg.to_dict()
        weights.fitted_state(unwrap_model(runner), source, policy, config, meta.get("classes"))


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
        buffers = runner.model.buffers()
        self._statistics = [b for b in buffers if self._skips and b.is_floating_point()]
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
            by_epoch = isinstance(runner.train_loop, EpochBasedTrainLoop)
            iteration = 1 + (runner.iter if by_epoch else batch_idx)
            raise InputError(
                f"The loss is {float(outputs['loss'].detach())} at iteration {iteration}. "
                "Training has stopped, and saved checkpoints are intact. Try a lower learning rate."
            )


@HOOKS.register_module()
class SameBuffersHook(Hook):
    """Validates on every rank with the BatchNorm statistics of rank 0, which are the ones saved."""

    def before_val(self, runner: Runner) -> None:
        for buffer in runner.model.buffers():
            broadcast(buffer)
