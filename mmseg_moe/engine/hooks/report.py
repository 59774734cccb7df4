"""Gathering what the HTML report shows, as a run goes."""

import json
import os
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.dist import all_gather_object, barrier, is_main_process
from mmengine.runner import Runner
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.registry import HOOKS

from mmseg_moe.checkpoint.locate import best_checkpoints
from mmseg_moe.datasets.wrappers import describe_split, scores_out_of_fold
from mmseg_moe.evaluation.doubtful_labels import from_predictions
from mmseg_moe.evaluation.report.metrics_file import detailed_metrics
from mmseg_moe.evaluation.report.page import chart, class_tables, render
from mmseg_moe.evaluation.report.scored_image import ScoredImage
from mmseg_moe.utils.outputs import Output

from ..loops.resumable_loop import LossReaderHook, ResumableTrainLoop
from ..run_state import state_of
from ..swap_weights import using_weights
from ..unwrap import unwrap_model
from .console import finite_loss, plan_rows
from .report_pictures import MAX_CASES, Pictures, training_doubts

CURVE_POINTS = 200


@HOOKS.register_module()
class ReportHook(LossReaderHook):
    """Writes ``report.html`` and ``metrics.json`` after a segmenter's training or test."""

    priority = "LOW"

    def before_run(self, runner: Runner) -> None:
        self._scored: list[ScoredImage] = []
        self._scores: dict = {}
        self._scored_at = -1
        self._sample: tuple[str, torch.Tensor] | None = None
        self._losses: list[float] = []
        state = state_of(runner)
        self.history = state.resumed_meta.get("history") or {"loss": [], "mIoU": []}
        state.checkpoint_meta["history"] = self.history

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: dict | None = None
    ) -> None:
        loss = finite_loss(outputs)
        if loss is not None:
            self._losses.append(loss)
        if len(self._losses) >= runner.max_iters / CURVE_POINTS:
            self.history["loss"].append([runner.iter + 1, float(np.mean(self._losses))])
            self._losses = []

    def before_val_epoch(self, runner: Runner) -> None:
        self._scored = []
        self._sample = None

    before_test_epoch = before_val_epoch

    def after_val_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Sequence = ()
    ) -> None:
        head = getattr(unwrap_model(runner), "decode_head", None)
        if not isinstance(head, BaseDecodeHead):
            return
        for image, sample in zip(data_batch["inputs"], outputs, strict=False):
            if all(key in sample for key in ("gt_sem_seg", "pred_sem_seg", "img_path")):
                classes = max(head.num_classes, 2)
                self._scored.append(ScoredImage.of(sample, classes, head.ignore_index))
                if self._sample is None and isinstance(image, torch.Tensor):
                    self._sample = sample.img_path, image

    after_test_iter = after_val_iter

    def after_val_epoch(self, runner: Runner, metrics: dict | None = None) -> None:
        self._scores = dict(metrics or {})
        self._scored_at = runner.iter
        if "mIoU" in self._scores:
            self.history["mIoU"].append([runner.iter, float(self._scores["mIoU"])])

    def after_test_epoch(self, runner: Runner, metrics: dict | None = None) -> None:
        self._scores = dict(metrics or {})
        dataset = runner.test_dataloader.dataset
        source = state_of(runner).loaded or runner._load_from
        self._write(
            runner, dataset, f"test {describe_split(dataset)} {source}", str(source), training=False
        )

    @torch.no_grad()
    def after_train(self, runner: Runner) -> None:
        barrier()
        if not self._scored_at > 0:
            return
        dataset = runner.val_dataloader.dataset
        best = next(iter(best_checkpoints(runner.work_dir)), None)
        if best is None or best.stem.endswith((f"iter_{runner.iter}", f"epoch_{runner.epoch}")):
            return self._write(
                runner, dataset, "training", f"step {self._scored_at}", training=True
            )
        loop = runner.train_loop
        validating = loop.validating if isinstance(loop, ResumableTrainLoop) else nullcontext
        with using_weights(runner, best) as checkpoint:
            self._scores = checkpoint.meta.get("scores", {})
            self.before_val_epoch(runner)
            with validating():
                for number, batch in enumerate(runner.val_dataloader):
                    self.after_val_iter(runner, number, batch, unwrap_model(runner).val_step(batch))
            self._write(
                runner, dataset, "training", f"step {checkpoint.meta['iter']}", training=True
            )

    def _write_json(
        self, runner: Runner, source: str, pictures: Pictures, details: dict, training: bool
    ) -> None:
        """What ``compare`` reads."""
        loaded = state_of(runner).loaded
        model = "." if training or not loaded else os.path.relpath(loaded, runner.work_dir)
        metrics = {
            **{key: float(value) for key, value in self._scores.items() if key != "time"},
            "scored_on": describe_split(pictures.dataset),
            "model": model,
            "seed": runner.seed,
            "image_size": pictures.median_size(),
            **details,
        }
        examples = {"examples": pictures.examples(details["images"])}
        for name, content in (("metrics.json", metrics), ("examples.json", examples)):
            output = Output.beside(Path(runner.work_dir, name), source)
            output.write(json.dumps({"written_by": output.stamp, **content}, indent=1))

    def _write(
        self, runner: Runner, dataset: Any, source: str, weights_name: str, training: bool
    ) -> None:
        # Ranks repeat a few images to come out even.
        scored = list(
            {item.path: item for part in all_gather_object(self._scored) for item in part}.values()
        )
        if not (scored and is_main_process()):
            return
        pictures = Pictures(dataset, scored)
        colours = [f"#{bytes(colour).hex()}" for colour in pictures.palette]
        doubts = from_predictions(
            [image.labelled for image in scored], [image.predicted for image in scored]
        )
        cases = [
            {**pictures.case(scored[doubt.number], doubt.box), **doubt._asdict()}
            for doubt in doubts[:MAX_CASES]
        ]
        titles = {"loss": "Training loss", "mIoU": "Validation mIoU"}
        output = Output.beside(Path(runner.work_dir, "report.html"), source)
        metrics = detailed_metrics(scored, dataset.metainfo["classes"], pictures.root)
        classes = dataset.metainfo["classes"]
        metrics["doubtful_labels"] = [
            {
                "image": os.path.relpath(scored[doubt.number].path, pictures.root),
                "labelled": classes[doubt.label],
                "predicted": classes[doubt.likelier],
                "box": doubt.box,
            }
            for doubt in doubts
        ]
        self._write_json(runner, source, pictures, metrics, training)
        ious = {name: row["IoU"] for name, row in metrics["classes"].items() if row["pixels"]}
        by_error = sorted(scored, key=lambda image: -image.error)
        worst_count = min(MAX_CASES, -(-len(scored) // 2))
        others = by_error[worst_count:]
        page = render(
            "report.html",
            details=metrics,
            weakest=min(ious, key=ious.__getitem__, default=None),
            typical=[pictures.case(image) for image in others[max(0, len(others) // 2 - 1) :][:3]],
            stamp=output.stamp,
            title=f"{'Training' if training else 'Test'} report: {Path(runner.work_dir).name}",
            split=describe_split(dataset),
            count=len(scored),
            weights=weights_name,
            chosen_here=training and len(self.history["mIoU"]) > 1,
            in_folds=scores_out_of_fold(dataset),
            more_doubts=metrics["doubtful_labels"][MAX_CASES:],
            scores={key: value for key, value in self._scores.items() if key != "time"},
            notes=state_of(runner).data_notes,
            charts=[chart(titles[key], points) for key, points in self.history.items() if points],
            **class_tables(scored, dataset.metainfo["classes"], colours),
            worst=[pictures.case(image) for image in by_error[:worst_count]],
            doubts=cases
            + (training_doubts(runner.train_loop, pictures.palette) if training else []),
            experts=pictures.experts(unwrap_model(runner), self._sample),
            plan=plan_rows(runner) if training and state_of(runner).plan else (),
        )
        state_of(runner).report = output.write(page)
