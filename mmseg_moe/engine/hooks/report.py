"""Gathering what the HTML report shows, as a run goes."""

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
from mmseg_moe.datasets.io.raster import Raster
from mmseg_moe.datasets.problems import DataProblem
from mmseg_moe.datasets.samples import read_aligned
from mmseg_moe.datasets.transforms.resize import resize_image, resize_labels
from mmseg_moe.datasets.wrappers import describe_split, inner_datasets
from mmseg_moe.evaluation.doubtful_labels import from_predictions
from mmseg_moe.evaluation.report.page import chart, class_tables, embedded, render
from mmseg_moe.evaluation.report.scored_image import ScoredImage, picture_size
from mmseg_moe.models import ExplainableHead
from mmseg_moe.models.segmentors.explain import explain_image
from mmseg_moe.utils.outputs import Output
from mmseg_moe.visualization.explanation import draw_explanation
from mmseg_moe.visualization.label_maps import blend, palette_of, to_viewable_rgb

from ..loops.resumable_loop import LossReaderHook, ResumableTrainLoop
from ..loops.stored_feature_loop import StoredFeatureLoop
from ..other_weights import using_weights
from ..run_state import state_of
from ..unwrap import unwrap_model
from .console import finite_loss, plan_rows

MAX_CASES = 6
CURVE_POINTS = 200


def _case(name: str, rgb: np.ndarray, maps: Sequence[np.ndarray], palette: list) -> dict:
    rgb = resize_image(rgb, maps[0].shape)
    grey = rgb.mean(2, keepdims=True).astype(np.uint8).repeat(3, 2)  # so colours match the legend
    pictures = [rgb, *(blend(grey, labels, [*palette, [0, 0, 0]]) for labels in maps)]
    captions = zip(("image", "labels", "prediction"), map(embedded, pictures), strict=False)
    return {
        "name": name,
        "pictures": list(captions),
        "present": [k for k in np.unique(maps).tolist() if k < len(palette)],
    }


class _Pictures:
    """Of the scored images."""

    def __init__(self, dataset: Any, scored: Sequence[ScoredImage]) -> None:
        self.dataset = dataset
        self.scored = scored
        self.palette = palette_of(dataset.metainfo)
        items = (m.get_data_info(at) for m in inner_datasets(dataset) for at in range(len(m)))
        self.items = {item["img_path"]: item for item in items}
        self.root = os.path.commonpath(
            [os.path.dirname(os.path.abspath(item.path)) for item in scored]
        )

    def image(self, item: ScoredImage) -> np.ndarray:
        info = self.items.get(item.path, {})
        try:
            return to_viewable_rgb(
                read_aligned(item.path, info.get("label"), info.get("exif", "apply"))
            )
        except DataProblem:  # it came through a loader of the user's own
            return np.zeros((*item.size, 3), np.uint8)

    def case(self, item: ScoredImage) -> dict:
        name = os.path.relpath(item.path, self.root)
        return {
            **_case(name, self.image(item), list(item.maps()), self.palette),
            "error": item.error,
        }

    def experts(self, model: Any, sample: tuple[str, torch.Tensor] | None) -> str | None:
        if sample is None or not isinstance(model.decode_head, ExplainableHead):
            return None
        item = next(item for item in self.scored if item.path == sample[0])
        explanation = explain_image(model.eval(), sample[1])
        classes = self.dataset.metainfo["classes"]
        return embedded(
            draw_explanation(self.image(item), item.maps()[1], explanation, classes, self.palette)
        )


def _training_doubts(loop: Any, palette: list) -> list[dict]:
    cases = []
    if isinstance(loop, StoredFeatureLoop):
        for doubt in loop.regions.doubts()[:MAX_CASES]:
            image, labels = loop.picture(doubt.number)
            pixels = image.permute(1, 2, 0).numpy()
            rgb = to_viewable_rgb(
                Raster("", pixels[..., ::-1].copy() if pixels.dtype == np.uint8 else pixels)
            )
            name = (
                f"{os.path.basename(loop.regions.paths[doubt.number])} (training; it may be "
                "mirrored here)"
            )
            cases.append(
                {
                    **_case(
                        name, rgb, [resize_labels(labels, picture_size(*labels.shape))], palette
                    ),
                    **doubt._asdict(),
                }
            )
    return cases


@HOOKS.register_module()
class ReportHook(LossReaderHook):
    """Writes ``report.html`` after a segmenter's training or test."""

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

    def _write(
        self, runner: Runner, dataset: Any, source: str, weights_name: str, training: bool
    ) -> None:
        # Ranks repeat a few images to come out even.
        scored = list(
            {item.path: item for part in all_gather_object(self._scored) for item in part}.values()
        )
        if not (scored and is_main_process()):
            return
        pictures = _Pictures(dataset, scored)
        colours = [f"#{bytes(colour).hex()}" for colour in pictures.palette]
        doubts = from_predictions([item.confusion for item in scored])[:MAX_CASES]
        cases = [{**pictures.case(scored[doubt.number]), **doubt._asdict()} for doubt in doubts]
        titles = {"loss": "Training loss", "mIoU": "Validation mIoU"}
        output = Output.beside(Path(runner.work_dir, "report.html"), source)
        page = render(
            stamp=output.stamp,
            title=f"{'Training' if training else 'Test'} report: {Path(runner.work_dir).name}",
            split=describe_split(dataset),
            count=len(scored),
            weights=weights_name,
            chosen_here=training,
            scores={key: value for key, value in self._scores.items() if key != "time"},
            notes=state_of(runner).data_notes,
            charts=[chart(titles[key], points) for key, points in self.history.items() if points],
            **class_tables(scored, dataset.metainfo["classes"], colours),
            worst=[
                pictures.case(item)
                for item in sorted(scored, key=lambda item: -item.error)[:MAX_CASES]
            ],
            doubts=cases
            + (_training_doubts(runner.train_loop, pictures.palette) if training else []),
            experts=pictures.experts(unwrap_model(runner), self._sample),
            plan=plan_rows(runner) if training and state_of(runner).plan else (),
        )
        state_of(runner).report = output.write(page)
