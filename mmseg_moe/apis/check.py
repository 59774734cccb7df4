"""``mmseg-moe check``: every problem in the data, and its class frequencies."""

from pathlib import Path

import numpy as np
from mmengine import Config, DefaultScope
from mmseg.registry import DATASETS, METRICS, MODELS
from prettytable import PrettyTable

from mmseg_moe.datasets import LabelledFolder
from mmseg_moe.datasets.analysis.check import CheckResult, check_dataset
from mmseg_moe.datasets.analysis.splits import without_copies
from mmseg_moe.datasets.index import Reading, describe
from mmseg_moe.engine.hooks.data_check import check_data
from mmseg_moe.utils.config import as_list, dataset_configs, settle_model_config
from mmseg_moe.utils.console import some

Reports = dict[str, list[CheckResult]]


def check_config(cfg: Config) -> Reports:
    """Check each split. One that repeats the split before it is left out."""
    settle_model_config(cfg, MODELS)
    reports: Reports = {}
    with DefaultScope.overwrite_default_scope("mmseg"):
        model = MODELS.build(cfg.model)
        for split in (name for name in ("train", "val", "test") if cfg.get(f"{name}_dataloader")):
            metrics = [METRICS.build(metric) for metric in as_list(cfg.get(f"{split}_evaluator"))]
            datasets = [
                DATASETS.build({**d, "lazy_init": True}) for d in dataset_configs(cfg, (split,))
            ]
            parts = [
                report for dataset in datasets for report in check_data(model, dataset, metrics)
            ]
            if split != "test" or not _images(parts) >= _images(reports.get("val", [])) > set():
                reports[split] = parts
            elif problems := [problem for part in parts for problem in part.problems]:
                reports["val"][0].problems += problems
    train, val = (
        [f for part in reports.get(name, ()) for f in part.facts] for name in ("train", "val")
    )
    if val and not any(isinstance(dataset, LabelledFolder) for dataset in datasets):
        without_copies(val, train, ("validation", "training"), reports["val"][0].notes)
    return reports


def _images(parts: list[CheckResult]) -> set[str]:
    return {item.sample.image for part in parts for item in part.facts}


def check_folder(root: str | Path, reading: Reading) -> Reports:
    data = describe(root, reading, strict=False)
    data.found.notes.insert(0, f"Read as {data.found.format}")
    steps: list[dict] = [{"type": "LoadSceneImage"}]
    if data.kind:
        steps = [{"type": "ScaleBands", "depth": data.kind[1], "ranges": [[0, 1]] * data.kind[0]}]
    settings = {
        "metainfo": {"classes": data.classes},
        "mask_values": data.mask_values,
        **reading.dataset_settings(),
    }
    reports = {}
    for split in [name for name, facts in data.splits.items() if facts] or ["all"]:
        with DefaultScope.overwrite_default_scope("mmseg"):
            dataset = LabelledFolder(
                data_root=str(root), split=split, pipeline=steps, lazy_init=True, **settings
            )
        reports[split] = [report := check_dataset(dataset)]
        report.notes[:0] = data.found.notes
    return reports


def summary(reports: Reports) -> str:
    table, notes = PrettyTable(align="r"), []
    for split, parts in reports.items():
        if not parts:
            notes.append(f"Not checked: {split}, whose loaders are not those of images and masks")
            continue
        if not table.field_names:
            classes = [*parts[0].classes, "(void)"]
            table.add_column("Class", classes, align="l")
        if any(len(part.pixels) != len(classes) for part in parts):
            continue  # its classes differ from the model's, which is among the problems
        pixels = np.sum([part.pixels for part in parts], 0)
        shares = [f"{100 * count / max(pixels.sum(), 1):.2f} %" for count in pixels]
        table.add_column(f"{split} ({sum(len(part.facts) for part in parts)})", shares, align="r")
        if unseen := [name for name, n in zip(classes[:-1], pixels, strict=False) if not n]:
            notes.append(f"Never seen in {split}: {some(unseen, 12)}")
    return "\n".join([str(table), *notes])
