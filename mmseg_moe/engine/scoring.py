"""How a run scores: it feeds a loop what ``select`` allows, and makes a ``Score`` of the result."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import torch
from mmengine.dist import all_gather_object
from mmengine.evaluator import Evaluator
from mmengine.runner import Runner, TestLoop
from mmseg.structures import SegDataSample
from torch.utils.data import Dataset

from mmseg_moe.datasets.labelled_folder import evenly_spaced
from mmseg_moe.datasets.mask_decoder import background_of
from mmseg_moe.datasets.scene_dataset import describe_split
from mmseg_moe.evaluation import SceneParsingMetric
from mmseg_moe.evaluation.score import Score, score_images, with_recommended_areas
from mmseg_moe.evaluation.scored_image import ScoredImage, full_path
from mmseg_moe.evaluation.selection import Selection

from .run_state import unwrap_model


class SelectedImages(Dataset):
    """The images of a data set that a ``Selection`` runs, each with its fold."""

    def __init__(self, dataset: Any, selection: Selection) -> None:
        self.dataset = dataset
        paths = [full_path(dataset.get_data_info(n)["img_path"]) for n in range(len(dataset))]
        kept = [n for n, path in enumerate(paths) if path not in selection.left_out]
        self._kept = [(number, selection.folds.get(paths[number])) for number in kept]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("dataset", "datasets"):
            raise AttributeError(name)
        return getattr(self.dataset, name)

    def __len__(self) -> int:
        return len(self._kept)

    def get_data_info(self, index: int) -> dict:
        return self.dataset.get_data_info(self._kept[index][0])

    def __getitem__(self, index: int) -> dict:
        number, fold = self._kept[index]
        item = self.dataset[number]
        sample = item["data_samples"]
        if isinstance(sample, SegDataSample):  # and not the views of a TTA
            sample.pop("fold", None)
            sample.set_metainfo({} if fold is None else {"fold": fold})
        return item


class ScoringEvaluator(Evaluator):
    """Wraps a config's evaluator. The figures that it returns are those of its ``score``.

    Args:
        loop: The loop that has it.
        claims: See ``score_images``.

    Attributes:
        scored: Each image's result in the last evaluation, from all processes.
        example: The path and the input of one of this process's images.
    """

    def __init__(
        self,
        loop: Any,
        selection: Selection,
        claims: Sequence[int] | None = None,
    ) -> None:
        self._inner = loop.evaluator
        self._dataset_meta = loop.evaluator.dataset_meta
        self.metrics = loop.evaluator.metrics
        self.model = unwrap_model(loop.runner)
        self.dataset = loop.dataloader.dataset
        self.selection = selection
        self.claims = claims
        self.is_test = isinstance(loop, TestLoop)
        self.score: Score | None = None
        self.scored: list[ScoredImage] = []
        self.example: tuple[str, torch.Tensor] | None = None
        self._pending: list[ScoredImage] = []
        for metric in self.metrics:
            if isinstance(metric, SceneParsingMetric):
                metric.unmeasured = selection.unmeasured

    def ask_for_thresholds(self, batch: dict) -> None:
        """Have the model give what the report needs to try thresholds, which takes time."""
        if getattr(self.dataset, "METAINFO", {}).get("classes"):  # a public benchmark does without
            return
        classes = self.dataset.metainfo.get("classes") or ()
        is_object = [label != background_of(classes) for label in range(len(classes))]
        for sample in batch["data_samples"]:
            if classes and isinstance(sample, SegDataSample):
                sample.is_object = torch.tensor(is_object)

    def _fill_in_old_classes(self, sample: SegDataSample, void: int) -> None:
        """An extension's data labels only its claims, so any other answer is right elsewhere."""
        predicted = sample.pred_sem_seg.data
        labels = sample.gt_sem_seg.data.to(predicted)
        claims = predicted.new_tensor(self.claims)
        is_open = ~torch.isin(labels, claims) & ~torch.isin(predicted, claims) & (labels != void)
        sample.gt_sem_seg.data = torch.where(is_open, predicted, labels)

    def process(self, data_samples: Sequence, data_batch: Any = None) -> None:
        void = getattr(self.metrics[0], "ignore_index", 255)
        keys = ("gt_sem_seg", "pred_sem_seg", "img_path")
        samples = [sample for sample in data_samples if isinstance(sample, SegDataSample)]
        labelled = [sample for sample in samples if all(key in sample for key in keys)]
        for sample in labelled if self.claims else ():
            self._fill_in_old_classes(sample, void)
        self._inner.process(data_samples, data_batch)
        classes = self.dataset.metainfo.get("classes")
        if not (labelled and classes):
            return
        if not self._pending and isinstance(data_batch["inputs"][0], torch.Tensor):
            self.example = labelled[0].img_path, data_batch["inputs"][0]
        for sample in labelled:
            self._pending.append(ScoredImage.of(sample, len(classes), void, self.is_test))

    def evaluate(self, size: int) -> dict:
        metrics = self._inner.evaluate(size)
        figures = {name: float(value) for name, value in metrics.items() if isinstance(value, Real)}
        # Processes repeat a few images to come out even.
        by_path = {image.path: image for part in all_gather_object(self._pending) for image in part}
        self.scored = list(by_path.values())
        self._pending = []
        scored_on = describe_split(self.dataset)
        if not (self.scored and figures):
            self.score = Score(figures, scored_on, size)
            return metrics
        classes = self.dataset.metainfo["classes"]
        score = score_images(self.scored, self.selection, classes, figures, scored_on, self.claims)
        self.score = replace(score, detail=getattr(self.model, "detail", 1.0))
        if not self.is_test:
            self.score = with_recommended_areas(self.score, self.scored)
            total, pixels = np.sum([image.loss for image in self.scored], 0)
            if pixels and score.headline == "mIoU":
                self.score.figures["val_loss"] = round(float(total / pixels), 4)
        return {**{k: v for k, v in metrics.items() if k not in figures}, **self.score.figures}


def ensure_scoring(loop: Any) -> ScoringEvaluator:
    """Return a loop's ``ScoringEvaluator``. Under another runner it gets one that selects all."""
    if not isinstance(loop.evaluator, ScoringEvaluator):
        unknown = Selection(caveats=["What the model has seen is unknown."])
        loop.evaluator = ScoringEvaluator(loop, unknown)
    return loop.evaluator


@torch.no_grad()
def validate_without_hooks(runner: Runner, most: int | None = None) -> Score:
    """Score the model's weights as they are now. A hook, such as ``EMAHook``, might swap them.

    Args:
        most: Run only this many batches, evenly spaced.
    """
    evaluator = runner.val_loop.evaluator
    predict = getattr(runner.val_loop, "predict", unwrap_model(runner).val_step)
    chosen = set(evenly_spaced([*range(len(runner.val_dataloader))], most))
    with getattr(runner.train_loop, "validating", nullcontext)():
        for number, batch in enumerate(runner.val_dataloader):
            if number in chosen:
                if most is None:
                    evaluator.ask_for_thresholds(batch)
                evaluator.process(predict(batch), batch)
    evaluator.evaluate(len(runner.val_dataloader.dataset))
    return evaluator.score
