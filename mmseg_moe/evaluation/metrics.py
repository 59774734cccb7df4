"""The registered metrics, and the folder in which they save predictions."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log
from mmseg.evaluation import IoUMetric
from mmseg.registry import METRICS
from prettytable import PrettyTable

from mmseg_moe.utils import InputError, Output, file_digest
from mmseg_moe.visualization.label_maps import palette_of, write_labels

from .pixel_counts import count_pixels, per_class, summary


class PredictionFolder:
    """Saves a data set's predictions under their images' names, relative to ``root`` if given.

    Args:
        for_server: Number the classes as the data set's own files do, as a benchmark's server
            wants. Otherwise they count from 0, as everywhere else.
        mark: See ``Provenance.file_mark``.
    """

    def __init__(
        self,
        folder: Path,
        dataset_meta: dict,
        root: Path | None = None,
        for_server: bool = False,
        mark: str = "",
    ) -> None:
        self.folder = folder
        self.meta = dataset_meta
        self.root = root
        self.for_server = for_server
        self.mark = mark
        self._sources: dict[Path, Path] = {}

    def output_for(self, sample: dict, suffix: str = ".png") -> Output:
        image = Path(os.path.abspath(sample["img_path"]))
        root = self.root
        name = image.relative_to(root) if root and image.is_relative_to(root) else Path(image.name)
        path = self.folder / name.with_suffix(suffix)
        if self._sources.setdefault(path, image) != image:
            raise InputError(f"{image} and {self._sources[path]} would both be saved as {path}")
        for source in filter(None, (image, sample.get("seg_map_path"))):
            if path.resolve() == Path(source).resolve():
                raise InputError(f"{path} is an input. Choose another output folder.")
        return Output(path, file_digest(image) if image.is_file() else str(image), self.mark)

    def save(self, sample: dict, labels: np.ndarray) -> None:
        palette = palette_of(self.meta)
        if self.for_server and sample.get("reduce_zero_label"):
            labels = labels + 1
            palette = [[0, 0, 0], *palette]
        write_labels(labels, palette, self.output_for(sample))


@METRICS.register_module()
class SceneParsingMetric(IoUMetric):
    """``IoUMetric`` with exact counts, plus the paper's ``fwIoU`` and ``score``, in percent."""

    default_prefix = ""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._folder: PredictionFolder | None = None
        self.unmeasured: list[int] = []  # these classes stay out of every figure

    def process(self, data_batch: dict, data_samples: Sequence[dict]) -> None:
        for sample in data_samples:
            prediction = sample["pred_sem_seg"]["data"][0]
            path = sample.get("seg_map_path") or sample.get("img_path", "A sample")
            if self.output_dir is not None:
                self._folder = self._folder or PredictionFolder(
                    Path(self.output_dir), self.dataset_meta, for_server=self.format_only
                )
                self._folder.save(sample, prediction.cpu().numpy())
            if self.format_only:
                continue
            if "gt_sem_seg" not in sample:
                raise InputError(f"{path} has no labels to score. Set the metric's format_only.")
            label = sample["gt_sem_seg"]["data"][0]
            classes = len(self.dataset_meta["classes"])
            try:
                # One entry an image, so that mmengine can drop the repeats that pad the ranks.
                self.results.append(count_pixels(prediction, label, classes, self.ignore_index))
            except ValueError as error:
                raise InputError(f"{path}: {error}") from error

    def compute_metrics(self, results: list) -> dict[str, float]:
        if self.format_only:
            return {}
        counts = np.sum(results, axis=0)
        if np.delete(counts[2], self.unmeasured).any():
            counts[:, self.unmeasured] = 0
        scores = summary(counts)
        columns = per_class(counts)
        correct, predicted, labelled = torch.from_numpy(counts).double()
        asked = self.total_area_to_metrics(
            correct, predicted + labelled - correct, predicted, labelled,
            self.metrics, self.nan_to_num, self.beta,
        )  # fmt: skip
        del asked["aAcc"]
        for name, values in asked.items():
            columns[name] = 100 * values
            scores[f"m{name}"] = round(float(np.nanmean(columns[name])), 2)
        table = PrettyTable(["Class", *columns, "Pixels"], float_format=".2", align="r")
        names = self.dataset_meta["classes"]
        table.add_rows([list(row) for row in zip(names, *columns.values(), counts[2], strict=True)])
        self.table = str(table)
        print_log(f"\n{table}", logger="current")
        return scores


@METRICS.register_module()
class MediationMetric(BaseMetric):
    """In percent: top-1, how often each expert stops, false stops, and use of the mediator."""

    default_prefix = ""

    def process(self, data_batch: dict, data_samples: Sequence[dict]) -> None:
        for sample in data_samples:
            result = {"top1": sample["pred_label"] == sample["gt_label"]}
            if "alive" in sample:
                alive = sample["alive"].tolist()
                result["false_stops"] = not alive[sample["true_expert"]]
                result["contested"] = sum(alive) > 1
                result.update({f"stopped{index}": not a for index, a in enumerate(alive)})
            self.results.append(result)

    def compute_metrics(self, results: list) -> dict[str, float]:
        return {k: round(100 * float(np.mean([r[k] for r in results])), 2) for k in results[0]}
