"""The console of a run: its plan in a dozen lines, then progress. The log file has the rest."""

import math
import os
from numbers import Real
from typing import Any

import torch
from mmengine.runner import Runner
from mmseg.registry import HOOKS

from mmseg_moe.evaluation.score import describe_figures
from mmseg_moe.utils import Progress, say, say_notes, say_table, some
from mmseg_moe.utils.config import dataset_configs

from ..loops.resumable_loop import LossReaderHook, loop_notes
from ..run_state import state_of, unwrap_model

MAX_CHANGES = 6


def finite_loss(outputs: dict | None) -> float | None:
    loss = outputs["loss"].item() if outputs and "loss" in outputs else math.nan
    return loss if math.isfinite(loss) else None


def _describe_model(runner: Runner) -> str:
    model = unwrap_model(runner)
    parts = [getattr(model, name, None) for name in ("decode_head", "backbone")]
    name = " on ".join(type(part).__name__ for part in parts if part) or type(model).__name__
    sizes = [(p.numel() / 1e6, p.requires_grad) for p in model.parameters()]
    trained = sum(size for size, learns in sizes if learns)
    return f"{name}: {sum(size for size, _ in sizes):.1f} M parameters, {trained:.1f} M trained"


def plan_rows(runner: Runner) -> list[tuple[str, str]]:
    plan = runner.plan
    data = runner.train_dataloader.dataset
    datasets = dataset_configs(plan.cfg, ("train",))
    roots = [os.path.normpath(str(d.get("data_root") or d["type"])) for d in datasets]
    classes = getattr(data, "metainfo", {}).get("classes") or ()
    val = "no validation"
    if runner.val_loop:
        scored = runner.val_dataloader.dataset
        val = f"{len(scored)} for validation"
        if runner.val_loop.evaluator.selection.is_out_of_fold:
            val = f"and {len(scored)} of them for validation, in folds"
    start = "the config's initial weights"
    if plan.earlier:
        start = f"resuming {plan.earlier.path}"
    elif plan.start:
        start = f"{plan.cfg[plan.start]} ({plan.start})"
    where = torch.cuda.get_device_name() if plan.device == "cuda" else plan.device.upper()
    if plan.processes > 1:
        where += f", {plan.processes} processes"
    if plan.device == "cpu":
        where += f", {torch.get_num_threads()} thread(s)"
    stages = "".join(f"; {name} from {step + 1}" for name, step in plan.stages[1:])
    rows = [
        (
            "Data",
            f"{some(list(dict.fromkeys(roots)))}: {len(classes)} classes ({some(classes, 4)})",
        ),
        ("Split", f"{len(data)} images for training, {val}"),
        ("Model", _describe_model(runner)),
        *(plan.cfg.get("reasons") or {}).items(),
        ("Start", start),
        ("Precision", f"{plan.precision} on {where}"),
        ("Steps", f"{runner.max_iters} of batch {plan.total_batch}{stages}"),
        *loop_notes(runner).items(),
        ("Log", runner.logger.log_file),
    ]
    return rows + [("Changed", change) for change in plan.changes]


@HOOKS.register_module()
class ConsoleHook(LossReaderHook):
    """Prints the run's settings, its progress and its scores. The log file has the details."""

    priority = "LOW"

    def before_train(self, runner: Runner) -> None:
        self._train: Progress | None = None
        self._loss: float | None = None
        if state_of(runner).plan is None:  # mmengine's runner prints its own log
            return
        rows = plan_rows(runner)
        runner.logger.info("The plan:\n" + "\n".join(f"{name}: {text}" for name, text in rows))
        hidden = len(runner.plan.changes) - MAX_CHANGES
        say_table(rows if hidden < 2 else [*rows[:-hidden], ("", f"and {hidden} more, in the log")])

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        if self._train is None:
            self._train = Progress("Iter(train)", runner.max_iters, runner.iter, announce=True)

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: dict | None = None
    ) -> None:
        assert self._train is not None
        loss = finite_loss(outputs)
        if loss is not None:
            self._loss = loss if self._loss is None else 0.9 * self._loss + 0.1 * loss
        self._train.advance("" if self._loss is None else f"loss {self._loss:.3f}")

    def after_train(self, runner: Runner) -> None:
        if self._train:
            self._train.close()

    def before_val_epoch(self, runner: Runner) -> None:
        self._scoring = Progress("Iter(val)", len(runner.val_dataloader))

    def before_test_epoch(self, runner: Runner) -> None:
        self._scoring = Progress("Iter(test)", len(runner.test_dataloader))

    def after_val_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        self._scoring.advance()

    after_test_iter = after_val_iter

    def after_val_epoch(self, runner: Runner, metrics: dict | None = None) -> None:
        self._scoring.close()
        figures = {
            k: float(value) for k, value in (metrics or {}).items() if isinstance(value, Real)
        }
        if "flattered_mIoU" not in figures:
            say(f"Validation at step {runner.iter}:  {describe_figures(figures)}")

    def after_test_epoch(self, runner: Runner, metrics: dict | None = None) -> None:
        self._scoring.close()
        score = getattr(runner.test_loop.evaluator, "score", None)
        if score is None:  # mmengine's runner prints its own log
            return
        for metric in runner.test_evaluator.metrics:
            if score.headline == "mIoU" and "agreement" not in score.figures:
                say(getattr(metric, "table", ""))
        figures = describe_figures(score.figures) if score.headline else "no score"
        say(f"Scored on {score.scored_on} ({score.count} images):  {figures}")
        if score.figures:
            say_notes(score.sentences())
