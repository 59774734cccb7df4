"""``test`` for an exported graph, which has no weights for a runner to load."""

from pathlib import Path

import torch
from mmengine import DefaultScope
from mmseg.registry import DATASETS
from torch import nn

from mmseg_moe.autoconfig.scoring_config import scoring_dataset
from mmseg_moe.checkpoint import Checkpoint
from mmseg_moe.datasets import LabelledFolder, SceneDataset
from mmseg_moe.datasets.io.masks import IGNORE_INDEX
from mmseg_moe.datasets.samples import read_aligned
from mmseg_moe.datasets.wrappers import describe_split
from mmseg_moe.engine.hooks.console import score_line
from mmseg_moe.engine.leaks import indices_to_score
from mmseg_moe.evaluation import SceneParsingMetric
from mmseg_moe.inference.load_model import load_model
from mmseg_moe.utils.config import dataset_configs
from mmseg_moe.utils.console import say, say_notes, track
from mmseg_moe.utils.errors import InputError

from .arguments import RunArgs, configure


def score_onnx(args: RunArgs, path: Path) -> dict:
    predictor = load_model(path)
    dataset_meta = {"classes": predictor.classes, "palette": predictor.palette}
    meta = {**predictor.meta, "dataset_meta": dataset_meta}
    described = Checkpoint(str(path), path, {"meta": meta})
    if args.data:
        settings = scoring_dataset(args.data, described, args.data_options)
    else:
        settings = next(dataset_configs(configure(args), ("test",)))
    with DefaultScope.overwrite_default_scope("mmseg"):
        dataset = DATASETS.build({**settings, "pipeline": []})
    if not isinstance(dataset, SceneDataset):
        raise InputError("An ONNX file is scored on a data folder, or on one of our data sets")
    if list(dataset.metainfo["classes"]) != predictor.classes:
        raise InputError(f"{path} has the classes {predictor.classes}, and the data has others")

    if isinstance(dataset, LabelledFolder):
        dataset.folds = {}  # a graph has only the experts' mean
    trained_on = {mark[:8] for mark in described.trained_on}
    kept, notes = indices_to_score(nn.Identity(), dataset, None, trained_on)
    say_notes(notes)
    if kept is not None:
        dataset.get_subset_(kept)
    metric = SceneParsingMetric()
    metric.dataset_meta = dataset_meta
    for number in track(range(len(dataset)), "Iter(test)", len(dataset)):
        item = dataset.get_data_info(number)
        raster = read_aligned(item["img_path"], item["label"], dataset.exif)
        labels = dataset.mask_decoder.decode(
            item["label"].read(raster.pixels.shape[:2], dataset.exif)
        )
        if raster.missing is not None:
            labels[raster.missing] = IGNORE_INDEX
        maps = {"gt_sem_seg": labels, "pred_sem_seg": predictor(raster)}
        metric.process({}, [{key: {"data": torch.from_numpy(m)[None]} for key, m in maps.items()}])
    scores = metric.compute_metrics(metric.results)
    say(metric.table)
    say(f"Scored on {describe_split(dataset)} ({len(dataset)} images):  {score_line(scores)}")
    return scores
