"""Hooks for what `mmseg-moe test` gives besides its metrics."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine.dist import barrier
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmseg.registry import HOOKS

from mmseg_moe.datasets import LabelledFolder
from mmseg_moe.datasets.samples import read_aligned
from mmseg_moe.datasets.wrappers import inner_datasets
from mmseg_moe.evaluation.prediction_folder import PredictionFolder
from mmseg_moe.visualization.label_maps import overlay, palette_of, to_viewable_rgb, write_jpeg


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
        self._items = {
            item["img_path"]: item
            for member in members
            for item in map(member.get_data_info, range(len(member)))
        }
        folders = [member.data_prefix["img_path"] for member in members]
        if any(isinstance(member, LabelledFolder) for member in members):  # its root has all splits
            folders = [os.path.dirname(path) for path in self._items]
        root = Path(os.path.commonpath([*map(os.path.abspath, folders)]))
        for_server = any(getattr(m, "format_only", False) for m in runner.test_evaluator.metrics)
        self._labels, self._overlays = (
            PredictionFolder(Path(folder), dataset.metainfo, root, for_server) if folder else None
            for folder in (self.label_dir, self.overlay_dir)
        )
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
                raster = read_aligned(
                    item["img_path"], item.get("label"), item.get("exif", "apply")
                )
                picture = overlay(
                    to_viewable_rgb(raster), labels, meta["classes"], palette_of(meta)
                )
                write_jpeg(picture, self._overlays.output_for(sample, ".jpg"))
