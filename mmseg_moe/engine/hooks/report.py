"""Writing a run's score as ``metrics.json`` and ``report.html``."""

import json
import math
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.dist import barrier, is_main_process
from mmengine.runner import BaseLoop, Runner
from mmseg.registry import HOOKS

from mmseg_moe.checkpoint.locate import best_checkpoints
from mmseg_moe.evaluation.score import Score
from mmseg_moe.utils import Output

from ..loops.resumable_loop import LossReaderHook
from ..run_state import state_of, unwrap_model, using_weights
from ..scoring import ScoringEvaluator, ensure_scoring, validate_without_hooks
from .console import finite_loss, plan_rows

CURVE_POINTS = 200
CURVES = {"loss": "Training loss", "val_loss": "Validation loss", "mIoU": "Validation mIoU"}


@HOOKS.register_module()
class ReportHook(LossReaderHook):
    """Writes ``report.html`` and ``metrics.json`` after a segmenter's training or test."""

    priority = "LOW"

    def before_run(self, runner: Runner) -> None:
        self._validated_at = 0
        self._losses: list[float] = []
        state = state_of(runner)
        self.history = state.resumed_meta.get("history") or {"loss": [], "mIoU": []}
        state.checkpoint_meta["history"] = self.history
        for loop in (runner._val_loop, runner._test_loop):
            if isinstance(loop, BaseLoop):
                ensure_scoring(loop)

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: dict | None = None
    ) -> None:
        loss = finite_loss(outputs)
        if loss is not None:
            self._losses.append(loss)
        if len(self._losses) >= runner.max_iters / CURVE_POINTS:
            self.history["loss"].append([runner.iter + 1, float(np.mean(self._losses))])
            self._losses = []

    def before_val_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        if isinstance(runner._train_loop, BaseLoop) and runner.iter >= runner.max_iters:
            runner.val_loop.evaluator.ask_for_thresholds(data_batch)

    def before_test_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        runner.test_loop.evaluator.ask_for_thresholds(data_batch)

    def after_val_epoch(self, runner: Runner, metrics: dict | None = None) -> None:
        self._validated_at = runner.iter
        for name in ("mIoU", "val_loss"):
            if metrics and math.isfinite(metrics.get(name, math.nan)):
                self.history.setdefault(name, []).append([runner.iter, float(metrics[name])])

    def after_test_epoch(self, runner: Runner, metrics: dict | None = None) -> None:
        weights = state_of(runner).loaded or runner._load_from
        self._write(runner, runner.test_loop.evaluator, str(weights), tested=weights)

    def after_train(self, runner: Runner) -> None:
        barrier()
        if not hasattr(unwrap_model(runner), "decode_head"):
            return
        if not self._validated_at:
            return self._write(runner, None, f"step {runner.iter}")
        step = self._validated_at
        best = next(iter(best_checkpoints(runner.work_dir)), None)
        with ExitStack() as stack:
            if best and not best.stem.endswith((f"iter_{step}", f"epoch_{runner.epoch}")):
                step = stack.enter_context(using_weights(runner, best)).meta["iter"]
                if state_of(runner).score is None:  # or else a hook has scored these weights
                    validate_without_hooks(runner)
            self._write(runner, runner.val_loop.evaluator, f"step {step}")

    def _write(
        self,
        runner: Runner,
        evaluator: ScoringEvaluator | None,
        weights: str,
        tested: str | Path | None = None,
    ) -> None:
        # Whoever imports us for a head alone needs neither the page nor its libraries.
        from mmseg_moe.evaluation.report import page

        state = state_of(runner)
        if tested or state.score is None:
            state.score = (evaluator and evaluator.score) or Score.absent()
        score = state.score
        if not is_main_process() or (evaluator and not evaluator.scored):
            return
        shown: dict = {"doubtful_labels": []}
        run = {"model": os.path.relpath(tested, runner.work_dir) if tested else "."}
        examples = []
        if evaluator:
            pictures = page.Pictures(evaluator.dataset, evaluator.scored)
            shown = page.describe_images(score, pictures)
            shown["experts"] = pictures.experts(unwrap_model(runner), evaluator.example)
            run["image_size"] = pictures.median_size()  # type: ignore[assignment]
            examples = pictures.examples(score.images)
        metrics = {**score.to_json(), **run, "seed": runner.seed}
        metrics["doubtful_labels"] = shown["doubtful_labels"]

        source = f"test {score.scored_on} {tested}" if tested else "training"
        for name, content in (("metrics", metrics), ("examples", {"examples": examples})):
            output = Output.beside(Path(runner.work_dir, f"{name}.json"), source)
            output.write(json.dumps({"written_by": output.stamp, **content}, indent=1))
        output = Output.beside(Path(runner.work_dir, "report.html"), source)
        text = page.render(
            "report.html",
            stamp=output.stamp,
            title=f"{'Test' if tested else 'Training'} report: {Path(runner.work_dir).name}",
            score=score,
            weights=weights,
            in_folds=bool(evaluator and evaluator.selection.is_out_of_fold),
            notes=state.data_notes,
            charts=[page.chart(CURVES[key], at) for key, at in self.history.items() if at],
            plan=plan_rows(runner) if state.plan and not tested else (),
            **shown,
        )
        state.report = output.write(text)
