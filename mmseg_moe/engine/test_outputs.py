"""Hooks for what `mmseg-moe test` gives besides its metrics."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine.dist import all_gather_object
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmseg.registry import HOOKS

from ..datasets.check import member_datasets
from ..datasets.images import read_image
from ..errors import InputError
from ..evaluation.experts import ExpertReport
from ..models import ExplainableHead
from ..models.explaining import explain_image
from ..visualization.label_maps import LabelFolder, overlay, palette_of, save_image
from .unwrap import bare_model


@HOOKS.register_module()
class SavePredictionsHook(Hook):
    """Saves every tested image's label map, its overlay, or both, under its relative name."""

    def __init__(self, label_dir: str | None = None, overlay_dir: str | None = None) -> None:
        self.label_dir, self.overlay_dir = label_dir, overlay_dir

    def before_test(self, runner: Runner) -> None:
        dataset = runner.test_dataloader.dataset
        members = list(member_datasets(dataset))
        self._exif = getattr(members[0], "exif", "apply")
        root = os.path.commonpath([os.path.abspath(m.data_prefix["img_path"]) for m in members])
        self._labels, self._overlays = (
            LabelFolder(Path(folder), dataset.metainfo, Path(root)) if folder else None
            for folder in (self.label_dir, self.overlay_dir)
        )

    def after_test_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Sequence = ()
    ) -> None:
        for output in outputs:
            sample, labels = output.metainfo, output.pred_sem_seg.data[0].long().cpu().numpy()
            if self._labels:
                self._labels.save(sample, labels)
            if self._overlays:
                rgb = read_image(sample["img_path"], sample.get("seg_map_path"), self._exif)
                picture = overlay(rgb, labels, palette_of(self._overlays.meta))
                save_image(picture, self._overlays.path_for(sample, ".jpg"))


@HOOKS.register_module()
class ExpertReportHook(Hook):
    """Logs each expert's own mIoU and its mean weight by class, from one pass at one scale."""

    def before_test(self, runner: Runner) -> None:
        head = bare_model(runner).decode_head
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
                self.report.add(explain_image(bare_model(runner), image), output.gt_sem_seg.data[0])
            self._seen += 1

    def after_test_epoch(self, runner: Runner, metrics: dict | None = None) -> None:
        for rank, other in enumerate(all_gather_object(self.report)):
            for table in ("counts", "weight_sums") if rank != runner.rank else ():
                for name, values in getattr(other, table).items():
                    getattr(self.report, table)[name] += values
        runner.logger.info(f"\n{self.report}")
