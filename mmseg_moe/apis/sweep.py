"""``sweep`` and ``superclasses``: a mediated model over its threshold T, and its confusions."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from mmengine import Config
from mmseg.models import EncoderDecoder
from prettytable import PrettyTable
from torch import Tensor
from torch.utils.data import DataLoader

from mmseg_moe.checkpoint import locate_checkpoint
from mmseg_moe.datasets.class_folders import held_out_loader
from mmseg_moe.evaluation.pixel_counts import count_pixels, summary
from mmseg_moe.evaluation.threshold_sweep import milliseconds, sweep_classifier
from mmseg_moe.models import MediatedHead
from mmseg_moe.utils.errors import InputError
from mmseg_moe.utils.outputs import Output

from .test import build_test_runner

THRESHOLDS = (0.0, 1.0, 2.0, 3.0, 4.0, 6.0, 8.0, float("inf"))


def _sweep_head(
    model: EncoderDecoder, loader: DataLoader, thresholds: Sequence[float]
) -> list[dict]:
    """The backbone runs once for each image, and the head once for each T."""
    head = model.decode_head
    classes = model.num_classes
    counts = np.zeros((len(thresholds), 3, classes), np.int64)
    contested = np.zeros(len(thresholds))
    timed = list[Sequence[Tensor]]()
    for data in loader:
        data = model.data_preprocessor(data)
        features = model.extract_feat(data["inputs"])
        if len(timed) < 20:
            timed.append(features)
        metas = [sample.metainfo for sample in data["data_samples"]]
        for index, head.mediation_threshold in enumerate(thresholds):
            explanation = head.explain(features)
            contested[index] += float((explanation.weights[-1] > 0).float().mean()) / len(loader)
            logits = head.predict_by_feat(explanation.logits, metas)
            for sample in model.postprocess_result(logits, data["data_samples"]):
                pair = sample.pred_sem_seg.data, sample.gt_sem_seg.data
                counts[index] += count_pixels(*pair, classes, head.ignore_index)
    rows = []
    for index, ms in enumerate(milliseconds(head, "mediation_threshold", thresholds, timed)):
        row = {"T": thresholds[index], "mIoU": summary(counts[index])["mIoU"]}
        row["contested"] = round(100 * contested[index], 2)
        rows.append({**row, "head ms": ms})
    return rows


def table(rows: list[dict]) -> str:
    result = PrettyTable(list(rows[0]), align="r")
    result.add_rows([list(row.values()) for row in rows])
    return str(result)


@torch.no_grad()
def sweep(
    cfg: Config, checkpoint: str | Path, out: str | Path, thresholds: Sequence[float] = THRESHOLDS
) -> dict:
    """Write ``sweep.json`` and ``sweep.png``."""
    if not thresholds or not all(threshold >= 0 for threshold in thresholds):
        raise InputError("Thresholds must be 0 or more")
    thresholds = sorted(thresholds)
    source = str(locate_checkpoint(checkpoint).resolve())
    numbers, plot = (
        Output(Path(out, n), source).require_free() for n in ("sweep.json", "sweep.png")
    )
    runner = build_test_runner(cfg, checkpoint)
    model = runner.model.eval()
    loader = runner.test_dataloader
    runner.call_hook("before_run")  # checks the data
    runner.load_or_resume()
    if getattr(model, "variant", None) == "mediated":
        result = sweep_classifier(runner, thresholds)
    elif isinstance(getattr(model, "decode_head", None), MediatedHead):
        result = {"val": _sweep_head(model, loader, thresholds)}
    else:
        raise InputError("Only a mediated model has a threshold to sweep")
    text = json.dumps({**result, "written_by": numbers.stamp}, indent=1)
    numbers.write(text.replace("Infinity", "1e999"))
    plot_sweep(result["val"], plot)
    return result


@torch.no_grad()
def confusion_matrix(cfg: Config, checkpoint: str | Path) -> tuple[np.ndarray, list[str]]:
    """A classifier's confusions, and its classes. Validation data stays unseen."""
    if cfg.model.type != "MediatedClassifier":
        raise InputError("Clustering needs a classifier")
    runner = build_test_runner(cfg, checkpoint)
    runner.load_or_resume()
    model = runner.model.eval()
    loader = held_out_loader(runner.cfg)
    if loader is None:
        raise InputError("Clustering needs images held out: set the training data's holdout")
    confusion = np.zeros((len(model.classes),) * 2)
    for data in loader:
        for sample in model.test_step(data):
            # Probabilities, not votes: a few images of each class then still fill the matrix.
            confusion[sample.gt_label] += sample.pred_score.cpu().numpy()
    return confusion, model.classes


def plot_sweep(rows: list[dict], output: Output) -> None:
    """One panel for each measure over T, with the experts' stopping rates sharing one."""
    from matplotlib.figure import Figure

    panels: dict[str, list[str]] = {}
    for key in list(rows[0])[1:]:
        panels.setdefault(key.rstrip("0123456789") if "stopped" in key else key, []).append(key)
    columns = min(4, len(panels))
    lines = -(-len(panels) // columns)
    figure = Figure(figsize=(3.2 * columns, 2.6 * lines), layout="constrained")
    for number, (title, keys) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(lines, columns, number, title=title, xlabel="T")
        for key in keys:
            axes.plot(
                [f"{row['T']:g}" for row in rows], [row[key] for row in rows], "o-", label=key
            )
        if len(keys) > 1:
            axes.legend(fontsize=7)
    with output.writing() as path:
        figure.savefig(path, metadata={"Software": output.stamp})
