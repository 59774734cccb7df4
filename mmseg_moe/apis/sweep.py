"""Accuracy and cost over the threshold T (Mediated Experts, Figures 3 and 4, Table 3)."""

import json
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from mmengine import Config
from mmseg.models import EncoderDecoder
from prettytable import PrettyTable
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torch.utils.flop_counter import FlopCounterMode

from ..errors import InputError
from ..evaluation import MediationMetric
from ..evaluation.counts import count_pixels, summary
from ..layers.mediation import Verdict, judge, mediate
from ..models import MediatedClassifier, MediatedHead
from ..visualization.sweep import plot_sweep
from .held_out import held_out_loader
from .runs import build_test_runner

THRESHOLDS = (0.0, 1.0, 2.0, 3.0, 4.0, 6.0, 8.0, float("inf"))
MOST_FALSE_STOPS = 1.0  # percent
TIMED_PASSES = 4


def _milliseconds(
    run: nn.Module, setting: str, thresholds: Sequence[float], batches: Sequence
) -> list[float]:
    """For each image at each T: every batch's best time. The Ts take turns, to share the noise."""
    best, count = np.full((len(batches), len(thresholds)), np.inf), np.zeros(len(batches))
    for _, batch, index in np.ndindex(TIMED_PASSES, *best.shape):
        setattr(run, setting, thresholds[index])
        start = time.perf_counter()
        count[batch] = len(run(batches[batch]).cpu())
        best[batch, index] = min(best[batch, index], time.perf_counter() - start)
    return (1000 * best.sum(0) / count.sum()).round(2).tolist()


def _cost(model: MediatedClassifier, image: Tensor, verdict: Verdict) -> dict[str, float]:
    """Each part's parameters and FLOPs, times the share of images for which it runs."""

    def cost(x: Tensor, *parts: nn.Module) -> tuple[np.ndarray, Tensor]:
        with FlopCounterMode(display=False) as counter:
            for part in parts:
                x = part(x.mean((2, 3)) if isinstance(part, nn.Linear) else x)
        parameters = sum(p.numel() for part in parts for p in part.parameters())
        return np.array([parameters, counter.get_total_flops()], float), x

    total, shared = cost(image, model.shared)
    total += cost(shared, model.mediator)[0] * float((verdict.mediator_weight > 0).float().mean())
    for index, expert in enumerate(model.experts):
        always, early = cost(shared, expert.early)
        total += always + cost(early, model.confidences[index])[0]
        total += cost(early, expert.late, expert.score)[0] * float(
            verdict.alive[:, index].float().mean()
        )
    return {"M parameters": round(total[0] / 1e6, 2), "MFLOPs": round(total[1] / 1e6, 1)}


def _sweep_classifier(
    model: MediatedClassifier, loader: DataLoader, thresholds: Sequence[float], timed: bool
) -> list[dict]:
    """Run every network once, and apply the rule to the stored answers at each T."""
    stored, labels, batches = [], [], list[Tensor]()
    for step, data in enumerate(loader):
        data = model.data_preprocessor(data)
        shared = model.extract_shared(data["inputs"])
        scores, early = model.scores(shared)
        answers = [expert.finish(x) for expert, x in zip(model.experts, early, strict=True)]
        stored.append([scores, model.mediator(shared), *answers])
        labels += [sample.gt_label for sample in data["data_samples"]]
        if len(batches) < 8192:  # folders come in class order, so time a sample from all of them
            batches += list(data["inputs"][step % 16 :: 16].clone())
    scores, mediator, *answers = (torch.cat(column) for column in zip(*stored, strict=True))
    images = torch.stack(batches)[
        torch.randperm(len(batches), generator=torch.Generator().manual_seed(0))[:256]
    ]

    rows = []
    for model.threshold in thresholds:
        verdict = judge(scores, model.threshold, model.mediator_weight)
        result = mediate(verdict, model.groups, lambda i, s: answers[i][s], lambda s: mediator[s])
        metric, owners = MediationMetric(), model.table.owner.tolist()
        answers_at_t = zip(labels, result.argmax(1).tolist(), verdict.alive, strict=True)
        samples = [
            {"gt_label": label, "pred_label": guess, "alive": alive, "true_expert": owners[label]}
            for label, guess, alive in answers_at_t
        ]
        metric.process({}, samples)
        rows.append({"T": model.threshold, **metric.compute_metrics(metric.results)})
        if timed:
            rows[-1].update(_cost(model, images[:1], verdict))
    if timed:
        times = _milliseconds(model, "threshold", thresholds, images.split(loader.batch_size))
        rows = [{**row, "ms": ms} for row, ms in zip(rows, times, strict=True)]
    return rows


def _sweep_head(
    model: EncoderDecoder, loader: DataLoader, thresholds: Sequence[float]
) -> list[dict]:
    """The backbone runs once for each image, and the head once for each T."""
    head, classes = model.decode_head, model.num_classes
    counts = np.zeros((len(thresholds), 3, classes), np.int64)
    contested, timed = np.zeros(len(thresholds)), list[Sequence[Tensor]]()
    for data in loader:
        data = model.data_preprocessor(data)
        features = model.extract_feat(data["inputs"])
        timed += [features] * (len(timed) < 20)
        metas = [sample.metainfo for sample in data["data_samples"]]
        for index, head.mediation_threshold in enumerate(thresholds):
            explanation = head.explain(features)
            contested[index] += float((explanation.weights[-1] > 0).float().mean()) / len(loader)
            logits = head.predict_by_feat(explanation.logits, metas)
            for sample in model.postprocess_result(logits, data["data_samples"]):
                pair = sample.pred_sem_seg.data, sample.gt_sem_seg.data
                counts[index] += count_pixels(*pair, classes, head.ignore_index)
    rows = []
    for index, ms in enumerate(_milliseconds(head, "mediation_threshold", thresholds, timed)):
        row = {"T": thresholds[index], "mIoU": summary(counts[index])["mIoU"]}
        row["contested"] = round(100 * contested[index], 2)
        rows.append({**row, "head ms": ms})
    return rows


def choose_threshold(rows: list[dict]) -> float:
    """The lowest T with under 1 % false stops and top-1 within 0.1 of the best such T."""
    safe = [row for row in rows if row["false_stops"] < MOST_FALSE_STOPS] or rows[-1:]
    best = max(row["top1"] for row in safe)
    return min(row["T"] for row in safe if row["top1"] >= best - 0.1)


def table(rows: list[dict]) -> str:
    result = PrettyTable(list(rows[0]), align="r")
    result.add_rows([list(row.values()) for row in rows])
    return str(result)


@torch.no_grad()
def sweep(
    cfg: Config, checkpoint: str | Path, out: str | Path, thresholds: Sequence[float] = THRESHOLDS
) -> dict:
    """Write ``sweep.json`` and ``sweep.png``. T is chosen on the images held out from training."""
    if not thresholds or not all(threshold >= 0 for threshold in thresholds):
        raise InputError("Thresholds must be 0 or more")
    thresholds = sorted(thresholds)
    runner = build_test_runner(cfg, checkpoint)
    model, loader = runner.model.eval(), runner.test_dataloader
    runner.load_or_resume()
    runner.call_hook("before_test")  # checks the data
    result: dict = {}
    if isinstance(model, MediatedClassifier) and model.variant == "mediated":
        result["val"] = _sweep_classifier(model, loader, thresholds, timed=True)
        if loader := held_out_loader(runner.cfg):
            result["held_out"] = _sweep_classifier(model, loader, thresholds, timed=False)
            result["chosen_T"] = choose_threshold(result["held_out"])
    elif isinstance(getattr(model, "decode_head", None), MediatedHead):
        result["val"] = _sweep_head(model, loader, thresholds)
    else:
        raise InputError("Only a mediated model has a threshold to sweep")
    Path(out).mkdir(parents=True, exist_ok=True)
    Path(out, "sweep.json").write_text(json.dumps(result, indent=1).replace("Infinity", "1e999"))
    plot_sweep(result["val"], Path(out, "sweep.png"))
    return result
