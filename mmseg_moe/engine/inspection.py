"""Hooks that show what a model does: its gates in training, its predictions in testing."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from mmengine.dist import all_gather_object, is_main_process
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmseg.registry import HOOKS
from mmseg.structures import SegDataSample
from torch import Tensor, nn

from ..datasets.check import member_datasets
from ..datasets.images import read_image
from ..evaluation.experts import ExpertReport
from ..layers import Explanation
from ..models import ExplainableHead
from ..visualization.explanation import weight_strip
from ..visualization.label_maps import LabelFolder, overlay, palette_of, save_image
from .unwrap import bare_model


@torch.no_grad()
def explain_image(model: nn.Module, image: Tensor) -> Explanation:
    """Explain one 3×H×W image, as a pipeline packs it, in a single pass."""
    limit = model.test_cfg.get("slide_above", math.inf)
    if (pixels := image[0].numel()) > limit:
        shrink = math.sqrt(limit / pixels)
        image = nn.functional.interpolate(image[None].float(), scale_factor=shrink, mode="area")[0]
    batch = model.data_preprocessor({"inputs": [image], "data_samples": [SegDataSample()]})
    explanation = model.decode_head.explain(model.extract_feat(batch["inputs"]))
    # Cut off what the preprocessor padded, so that the maps line up with the image.
    down, across = (a / b for a, b in zip(image.shape[1:], batch["inputs"].shape[2:], strict=True))

    def crop(x: Tensor) -> Tensor:
        return x[..., : math.ceil(down * x.shape[2]), : math.ceil(across * x.shape[3])]

    for part in filter(None, (explanation, explanation.mixture)):
        part.logits = crop(part.logits)
        part.predictions, part.weights = [*map(crop, part.predictions)], [*map(crop, part.weights)]
    return explanation


def gate_statistics(explanation: Explanation) -> dict[str, float]:
    """Mean weights, and entropy from 0 (one expert takes all) to 1 (the gate is flat)."""
    scalars = {f"gate/usage/{name}": float(w.float().mean()) for name, _, w in explanation.parts()}
    weights = (explanation.mixture or explanation).weights
    size = weights[0].shape[2:]
    shares = torch.cat([nn.functional.interpolate(w.float(), size) for w in weights], 1)
    shares = shares / shares.sum(1, keepdim=True).clamp(min=1e-12)
    entropy = torch.special.entr(shares).sum(1).mean() / math.log(max(len(weights), 2))
    return {**scalars, "gate/entropy": float(entropy)}


@HOOKS.register_module()
class GateMonitorHook(Hook):
    """Sends gate usage and entropy, and now and then the weight maps, to the visualiser."""

    def __init__(self, interval: int = 50, image_interval: int = 500) -> None:
        self.interval, self.image_interval = interval, image_interval

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        model, last = bare_model(runner), self.is_last_train_iter(runner)
        draw = last or self.every_n_train_iters(runner, self.image_interval)
        due = draw or self.every_n_train_iters(runner, self.interval)
        explains = isinstance(getattr(model, "decode_head", None), ExplainableHead)
        if not (due and explains and is_main_process()):
            return
        explanation = explain_image(model.eval(), data_batch["inputs"][0])
        model.train()
        for name, value in gate_statistics(explanation).items():
            runner.visualizer.add_scalar(name, value, step=runner.iter + 1)
        if draw:
            runner.visualizer.add_image("gate_weights", weight_strip(explanation), runner.iter + 1)


@HOOKS.register_module()
class SavePredictionsHook(Hook):
    """Saves every tested image's label map, its overlay, or both, under its relative name."""

    def __init__(self, label_dir: str | None = None, overlay_dir: str | None = None) -> None:
        self.label_dir, self.overlay_dir = label_dir, overlay_dir

    def before_test(self, runner: Runner) -> None:
        dataset = runner.test_dataloader.dataset
        first = next(member_datasets(dataset))
        self._exif = getattr(first, "exif", "apply")
        meta = {**dataset.metainfo, "image_root": first.data_prefix["img_path"]}
        self._labels, self._overlays = (
            LabelFolder(Path(folder), meta) if folder else None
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
