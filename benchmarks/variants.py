"""Variants of one config, trained by `compare` and kept in a record."""

from pathlib import Path
from statistics import mean, stdev

from mmengine import Config

import mmseg_moe

from .record import Record
from .runs import run_folder


def compare_once(
    record: Record, configs: dict[str, Config], folder: Path, seeds: int = 3, **key: object
) -> None:
    """Add a row for each, with its cost and each seed's score. The first is the baseline."""
    if all(record.find(**key, variant=name) for name in configs):
        return
    folder.mkdir(parents=True, exist_ok=True)
    paths = [f"{run_folder(folder, name)}.py" for name in configs]
    for cfg, path in zip(configs.values(), paths, strict=True):
        cfg.dump(path)
    result = mmseg_moe.compare(paths, seeds=seeds, work_dir=folder)
    for name, variant in zip(configs, result.variants, strict=True):
        row = {"mIoU": variant.values("mIoU").tolist(), **variant.cost}
        record.once(row.copy, **key, variant=name)


def score_cell(row: dict) -> str:
    return f"{mean(row['mIoU']):.1f} ± {stdev(row['mIoU']):.1f}"


def gain_cell(row: dict, baseline: dict) -> str:
    """Paired by seed."""
    gains = [own - other for own, other in zip(row["mIoU"], baseline["mIoU"], strict=True)]
    return f"{mean(gains):+.1f} ± {stdev(gains):.1f}"
