"""What `mmseg-moe test` gives besides its score: label maps, overlays and each expert's part."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.dist import all_gather_object, barrier
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmseg.registry import HOOKS
from prettytable import PrettyTable
from torch import Tensor

from mmseg_moe.datasets import LabelledFolder
from mmseg_moe.datasets.samples import read_aligned
from mmseg_moe.datasets.scene_dataset import inner_datasets
from mmseg_moe.evaluation.metrics import PredictionFolder
from mmseg_moe.evaluation.pixel_counts import count_pixels, summary
from mmseg_moe.layers import Explanation
from mmseg_moe.models import ExplainableHead
from mmseg_moe.models.losses.terms import two_class_logits
from mmseg_moe.models.segmentors.explain import explain_image
from mmseg_moe.ops import banded_logits as rows
from mmseg_moe.ops.geometry import bilinear
from mmseg_moe.utils import InputError, say
from mmseg_moe.visualization.label_maps import overlay, palette_of, to_viewable_rgb, write_jpeg

from ..run_state import state_of, unwrap_model


class ExpertReport:
    def __init__(self, classes: list[str], ignore_index: int, align_corners: bool) -> None:
        self.classes = classes
        self.ignore_index = ignore_index
        self.align_corners = align_corners
        self.counts: dict[str, np.ndarray] = defaultdict(int)  # type: ignore[arg-type]
        self.weight_sums: dict[str, np.ndarray] = defaultdict(int)  # type: ignore[arg-type]

    def _labels(self, logits: Tensor, size: torch.Size) -> Tensor:
        source = rows.stored(two_class_logits(logits)[0])
        return rows.labels([rows.resized(source, size, self.align_corners)])

    def add(self, explanation: Explanation, label: Tensor) -> None:
        """Take one image's explanation, and its H×W labels."""
        label = label.to(explanation.logits.device)
        labelled = label != self.ignore_index
        classes = len(self.classes)
        predictions = {"all together": self._labels(explanation.logits, label.shape)}
        best = predictions["all together"]
        for name, logits, weight in explanation.parts():
            predictions[name] = self._labels(logits, label.shape)
            best = torch.where(predictions[name] == label, label, best)
            weight = bilinear(weight.float(), label.shape, self.align_corners)[0, 0]
            sums = (
                label[labelled].cpu().bincount(weight[labelled].cpu().double(), minlength=classes)
            )
            self.weight_sums[name] += sums.cpu().numpy()
        # What a gate could reach if it knew the answers.
        predictions["oracle"] = best
        for name, prediction in predictions.items():
            self.counts[name] += count_pixels(prediction, label, classes, self.ignore_index)

    def result(self) -> dict:
        pixels = self.counts["all together"][2]
        seen = np.flatnonzero(pixels)
        return {
            "mIoU": {name: summary(counts)["mIoU"] for name, counts in self.counts.items()},
            "weights": {
                name: {self.classes[k]: round(float(sums[k] / pixels[k]), 3) for k in seen}
                for name, sums in self.weight_sums.items()
            },
        }

    def __str__(self) -> str:
        result = self.result()
        scores = result["mIoU"]
        weights = result["weights"]
        table = PrettyTable(["Mean weight on", *weights], align="r")
        for name in next(iter(weights.values())):
            table.add_row([name, *(f"{column[name]:.2f}" for column in weights.values())])
        return f"{table}\nmIoU: " + ", ".join(f"{name} {s:.2f}" for name, s in scores.items())


@HOOKS.register_module()
class SavePredictionsHook(Hook):
    """Saves every tested image's label map, its overlay, or both, under its relative name.

    Args:
        label_dir: The folder for label maps.
        overlay_dir: The folder for overlays.
    """

    def __init__(self, label_dir: str | None = None, overlay_dir: str | None = None) -> None:
        self.label_dir = label_dir
        self.overlay_dir = overlay_dir

    def before_test(self, runner: Runner) -> None:
        dataset = runner.test_dataloader.dataset
        members = list(inner_datasets(dataset))
        items = map(dataset.get_data_info, range(len(dataset)))
        self._items = {item["img_path"]: item for item in items}
        folders = [member.data_prefix["img_path"] for member in members]
        if any(isinstance(member, LabelledFolder) for member in members):  # its root has all splits
            folders = [os.path.dirname(path) for path in self._items]
        root = Path(os.path.commonpath([*map(os.path.abspath, folders)]))
        for_server = any(getattr(m, "format_only", False) for m in runner.test_evaluator.metrics)
        mark = runner.records.tested.file_mark() if state_of(runner).plan else ""
        self._labels = self._overlays = None
        if self.label_dir:
            where = Path(self.label_dir)
            self._labels = PredictionFolder(where, dataset.metainfo, root, for_server, mark)
        if self.overlay_dir:
            self._overlays = PredictionFolder(Path(self.overlay_dir), dataset.metainfo, root)
        for folder, suffix in ((self._labels, ".png"), (self._overlays, ".jpg")):
            if folder:
                for item in self._items.values():
                    folder.output_for(item, suffix).require_free()  # type: ignore[union-attr]
        barrier()

    def after_test_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Sequence = ()
    ) -> None:
        for output in outputs:
            sample = output.metainfo
            labels = output.pred_sem_seg.data[0].long().cpu().numpy()
            if self._labels:
                self._labels.save(sample, labels)
            if self._overlays:
                item = self._items[sample["img_path"]]
                meta = self._overlays.meta
                exif = item.get("exif", "apply")
                rgb = to_viewable_rgb(read_aligned(item["img_path"], item.get("label"), exif))
                picture = overlay(rgb, labels, meta["classes"], palette_of(meta))
                write_jpeg(picture, self._overlays.output_for(sample, ".jpg"))


@HOOKS.register_module()
class ExpertReportHook(Hook):
    """Logs each expert's own mIoU and its mean weight by class, from one pass at one scale."""

    def before_test(self, runner: Runner) -> None:
        head = unwrap_model(runner).decode_head
        if not isinstance(head, ExplainableHead):
            raise InputError(f"{type(head).__name__} has no experts to report on")
        classes = runner.test_dataloader.dataset.metainfo["classes"]
        self.report = ExpertReport(list(classes), head.ignore_index, head.align_corners)
        self._seen = 0

    def after_test_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Sequence = ()
    ) -> None:
        for image, output in zip(data_batch["inputs"], outputs, strict=True):
            # Past the data set's end come the repeats that even out the ranks.
            if self._seen * runner.world_size + runner.rank < len(runner.test_dataloader.dataset):
                explanation = explain_image(unwrap_model(runner), image)
                self.report.add(explanation, output.gt_sem_seg.data[0])
            self._seen += 1

    def after_test_epoch(self, runner: Runner, metrics: dict | None = None) -> None:
        for rank, other in enumerate(all_gather_object(self.report)):
            if rank != runner.rank:
                for table in ("counts", "weight_sums"):
                    for name, values in getattr(other, table).items():
                        getattr(self.report, table)[name] += values
        runner.logger.info(f"\n{self.report}")
        say(str(self.report))
