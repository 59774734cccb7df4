"""The tables of a comparison. The first variant is the baseline."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from prettytable import PrettyTable

from mmseg_moe.utils.config import dataset_configs, flatten

from .runs import FinishedRun

METRICS = ("mIoU", "aAcc", "mAcc", "fwIoU")
_SETTINGS = re.compile(r"model|optim_wrapper|param_scheduler|train_cfg|train_dataloader|randomness")
_INCIDENTAL = re.compile(r"\.(sides|folds|metainfo|mask_values|class_list|keep_logits)\b")
Row = dict[str, str | float | None]


@dataclass
class Variant:
    """One config's runs, in the order of their seeds.

    Attributes:
        cost: ``M parameters``, ``GFLOPs`` and ``ms``, where its model can be loaded.
    """

    name: str
    runs: list[FinishedRun]
    config: dict = field(default_factory=dict)
    cost: dict[str, float] = field(default_factory=dict)

    def values(self, metric: str) -> np.ndarray:
        return np.array([run.metrics.get(metric) for run in self.runs], float)

    def class_iou(self, name: str) -> float | None:
        values = [run.metrics["classes"].get(name, {}).get("IoU") for run in self.runs]
        return _mean(np.array(values, float))


def _mean(values: np.ndarray) -> float | None:
    known = values[np.isfinite(values)]
    return round(float(known.mean()), 2) if len(known) else None


def _spread(values: np.ndarray) -> float | None:
    return round(float(values.std(ddof=1)), 2) if len(values) > 1 else None


def _filled_columns(rows: list[Row]) -> list[Row]:
    keys = dict.fromkeys(key for row in rows for key, value in row.items() if value is not None)
    return [{key: row.get(key) for key in keys} for row in rows]


def summary_rows(variants: Sequence[Variant]) -> list[Row]:
    """Differences are paired by seed, and spreads are standard deviations over the seeds."""
    rows = []
    for variant in variants:
        scores = variant.values("mIoU")
        differences = scores - variants[0].values("mIoU")
        row: Row = {"run": variant.name, "mIoU": _mean(scores), "mIoU spread": _spread(scores)}
        row["difference"] = _mean(differences)
        row["difference spread"] = _spread(differences)
        row.update({metric: _mean(variant.values(metric)) for metric in METRICS[1:]})
        row["seeds"] = len(scores) if len(scores) > 1 else None
        rows.append({**row, **variant.cost})
    return _filled_columns(rows)


def class_rows(variants: Sequence[Variant]) -> list[Row]:
    names = dict.fromkeys(name for v in variants for name in v.runs[0].metrics["classes"])
    return [{"IoU": name, **{v.name: v.class_iou(name) for v in variants}} for name in names]


def _shortened(text: str) -> str:
    return text if len(text) <= 40 else f"{text[:39]}…"


def _settings(config: dict) -> dict:
    """By dotted key. Of several training data sets, the first stands for all."""
    if not config.get("train_dataloader"):
        return flatten(config)
    datasets = list(dataset_configs(config, ("train",)))
    folders = [os.path.basename(os.path.abspath(data.get("data_root") or "")) for data in datasets]
    dataset = {**datasets[0], "data_root": ", ".join(folders), "data_prefix": None}
    loader = {**config["train_dataloader"], "dataset": dataset}
    return flatten({**config, "train_dataloader": loader})


def setting_rows(variants: Sequence[Variant]) -> list[Row]:
    """The settings in which the variants differ. Of a part whose type differs, only that."""
    settings = [_settings(variant.config) for variant in variants]
    keys = [
        key
        for key in dict.fromkeys(key for own in settings for key in own)
        if _SETTINGS.match(key) and not _INCIDENTAL.search(key)
        if any(own.get(key) != settings[0].get(key) for own in settings)
    ]
    parts = tuple(key.removesuffix("type") for key in keys if key.endswith(".type"))
    rows = []
    for key in keys:
        if key.endswith(".type") or not key.startswith(parts):
            row: Row = {"setting": key}
            for variant, own in zip(variants, settings, strict=True):
                row[variant.name] = _shortened(str(own.get(key, "")))
            rows.append(row)
    return rows


def cell_text(column: str, value: str | float | None) -> str:
    if isinstance(value, float):
        return f"{value:+.2f}" if column == "difference" else f"{value:.2f}"
    return "" if value is None else str(value)


def as_text(rows: list[Row]) -> str:
    table = PrettyTable(list(rows[0]), align="r")
    table.align[table.field_names[0]] = "l"
    table.add_rows([[cell_text(*cell) for cell in row.items()] for row in rows])
    return str(table)
