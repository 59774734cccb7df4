"""Several finished runs side by side: reading them, and the rows of their tables."""

import json
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from mmseg_moe.checkpoint import read_checkpoint
from mmseg_moe.utils import InputError, read_text, some
from mmseg_moe.utils.config import dataset_configs, flatten

from .pixel_counts import mean_iou
from .score import Score, interval_around, resampled_mean_iou, sum_by_group


@dataclass(frozen=True)
class FinishedRun:
    """``metrics`` and ``examples`` are the contents of the JSON files of those names."""

    work_dir: Path
    metrics: dict
    examples: list[dict]

    @cached_property
    def score(self) -> Score:
        score = Score.from_json(self.metrics)
        if "headline" not in self.metrics and self.metrics["model"] == ".":
            with suppress(InputError):  # an earlier release wrote it, perhaps despite a leak
                if not Score.from_meta(read_checkpoint(self.model).meta).headline:
                    return score.withdrawn(score.count)
        return score

    @property
    def model(self) -> Path:
        return self.work_dir / self.metrics["model"]


def _read_ours(work_dir: Path, name: str) -> list[dict]:
    """Where another file has the name, ours has a number. They come oldest first."""
    paths = [*work_dir.glob(f"{name}.json"), *work_dir.glob(f"{name}.[0-9]*.json")]
    contents = []
    for path in sorted(paths, key=lambda path: path.stat().st_mtime_ns):
        with suppress(json.JSONDecodeError):
            contents.append(json.loads(read_text(path)))
    return [found for found in contents if isinstance(found, dict) and "written_by" in found]


def _source(content: dict) -> str:
    return content["written_by"].split(":")[1]


def read_run(work_dir: str | Path) -> FinishedRun:
    folder = Path(work_dir)
    found = _read_ours(folder, "metrics")
    if not found:
        raise InputError(
            f"{work_dir} has no metrics.json. Finish its training, or score its model with "
            "`mmseg-moe test DATA MODEL --work-dir DIR` and compare DIR."
        )
    # A test that was written into a run's folder does not replace the run's own score.
    metrics = ([content for content in found if content["model"] == "."] or found)[-1]
    pictures = {_source(content): content["examples"] for content in _read_ours(folder, "examples")}
    return FinishedRun(folder, metrics, pictures.get(_source(metrics), []))


def _images(run: FinishedRun) -> dict[str, str]:
    """By name. An image is the same if its bytes are, wherever it lies."""
    return {name: image["sha256"] or name for name, image in run.score.images.items()}


def _labelled_pixels(run: FinishedRun) -> dict[str, int]:
    return {name: row["pixels"] for name, row in run.score.classes.items() if row["pixels"]}


def require_same_images(runs: Sequence[FinishedRun]) -> None:
    """Runs without an honest score are shown as such, and compared with none."""
    first, *others = [run for run in runs if run.score.headline] or runs[:1]
    advice = "Score both on one data set with `mmseg-moe test`, and compare those folders."
    for run in others:
        ours = _images(first)
        theirs = _images(run)
        if Counter(ours.values()) != Counter(theirs.values()):
            shared = set(ours.values()).intersection(theirs.values())
            odd = [name for name, mark in (*ours.items(), *theirs.items()) if mark not in shared]
            raise InputError(
                f"{first.work_dir} and {run.work_dir} were scored on different images "
                f"({len(ours)} and {len(theirs)}, which differ in {some(odd)}). {advice}"
            )
        if (first.score.headline, _labelled_pixels(first)) != (
            run.score.headline,
            _labelled_pixels(run),
        ):
            raise InputError(
                f"{first.work_dir} and {run.work_dir} were scored on different labels. {advice}"
            )


METRICS = ("mIoU", "agreement", "aAcc", "mAcc", "fwIoU")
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
    notes: list[str] = field(default_factory=list)

    def values(self, metric: str) -> np.ndarray:
        return np.array([run.score.figures.get(metric) for run in self.runs], float)

    def class_iou(self, name: str) -> float | None:
        values = [run.score.classes.get(name, {}).get("IoU") for run in self.runs]
        return _mean(np.array(values, float))


def _mean(values: np.ndarray) -> float | None:
    known = values[np.isfinite(values)]
    return round(float(known.mean()), 2) if len(known) else None


def _spread(values: np.ndarray) -> float | None:
    is_known = len(values) > 1 and np.isfinite(values).all()
    return round(float(values.std(ddof=1)), 2) if is_known else None


def _filled_columns(rows: list[Row]) -> list[Row]:
    keys = dict.fromkeys(key for row in reversed(rows) for key in row)
    filled = [key for key in keys if key == "mIoU" or any(row.get(key) is not None for row in rows)]
    return [{key: row.get(key) for key in filled} for row in rows]


def _counts_by_group(score: Score, classes: Sequence[str], groups: Mapping[str, int]) -> np.ndarray:
    rows = sorted(score.images.values(), key=lambda row: row["sha256"] or "")
    counts = np.array([[row["counts"].get(name, (0, 0, 0)) for name in classes] for row in rows])
    return sum_by_group(counts.swapaxes(1, 2), [groups[row["sha256"]] for row in rows])


def paired_difference(baseline: Score, other: Score) -> tuple[float, np.ndarray | None]:
    """Return the gain in mIoU on the classes that both measure, and that in resamples of groups."""
    if baseline.headline != "mIoU" or other.headline != "mIoU":
        return np.nan, None
    rows = [*baseline.images.values(), *other.images.values()]
    if not rows or not all("counts" in row and row["sha256"] for row in rows):  # an older release's
        return other.figures["mIoU"] - baseline.figures["mIoU"], None
    # A class that neither labels counts where one run predicts it, as it does in that run's mean.
    unmeasured = {n for s in (baseline, other) for n in s.unmeasured if s.classes[n]["pixels"]}
    classes = [name for name in {**baseline.classes, **other.classes} if name not in unmeasured]
    groups = {row["sha256"]: row["group"] for row in baseline.images.values()}
    before, after = (_counts_by_group(score, classes, groups) for score in (baseline, other))
    gain = round(mean_iou(after.sum(0)), 2) - round(mean_iou(before.sum(0)), 2)
    if len(before) < 2:
        return gain, None
    return gain, resampled_mean_iou(after) - resampled_mean_iou(before)


def _difference_columns(baseline: Variant, variant: Variant) -> Row:
    runs = zip(baseline.runs, variant.runs, strict=True)
    pairs = [paired_difference(first.score, second.score) for first, second in runs]
    gains = np.array([gain for gain, _ in pairs])
    row: Row = {"difference": _mean(gains), "difference spread": _spread(gains)}
    resampled = [draws for _, draws in pairs if draws is not None]
    if variant is not baseline and len(resampled) == len(pairs):
        low, high = interval_around(gains.mean(), np.mean(resampled, 0))
        row.update({"difference low": low, "difference high": high})
    return row


def score_notes(variants: Sequence[Variant]) -> list[str]:
    """Return what each variant's score says of itself."""
    scores = [(variant.name, run.score) for variant in variants for run in variant.runs]
    notes = [f"{name}: {text}" for name, score in scores for text in score.sentences()]
    return list(dict.fromkeys(notes + [note for variant in variants for note in variant.notes]))


def summary_rows(variants: Sequence[Variant]) -> list[Row]:
    """Differences are paired by seed, and spreads are standard deviations over the seeds."""
    rows = []
    for variant in variants:
        scores = variant.values("mIoU")
        row: Row = {"run": variant.name, "mIoU": _mean(scores), "mIoU spread": _spread(scores)}
        row.update(_difference_columns(variants[0], variant))
        row.update({metric: _mean(variant.values(metric)) for metric in METRICS[1:]})
        row["seeds"] = len(scores) if len(scores) > 1 else None
        rows.append({**row, **variant.cost})
    return _filled_columns(rows)


def class_rows(variants: Sequence[Variant]) -> list[Row]:
    names = dict.fromkeys(name for v in variants for name in v.runs[0].score.classes)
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
    every = dict.fromkeys(key for flat in settings for key in flat)
    keys = [key for key in every if _SETTINGS.match(key) and not _INCIDENTAL.search(key)]
    keys = [key for key in keys if any(flat.get(key) != settings[0].get(key) for flat in settings)]
    parts = tuple(key.removesuffix("type") for key in keys if key.endswith(".type"))
    rows = []
    for key in keys:
        if key.endswith(".type") or not key.startswith(parts):
            row: Row = {"setting": key}
            for variant, flat in zip(variants, settings, strict=True):
                row[variant.name] = _shortened(str(flat.get(key, "")))
            rows.append(row)
    return rows
