"""``sweep`` and ``superclasses``: a mediated model over its threshold T, and its confusions."""

import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from mmengine import Config
from mmengine.runner import Runner
from mmseg.models import EncoderDecoder
from prettytable import PrettyTable
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torch.utils.flop_counter import FlopCounterMode

from mmseg_moe.checkpoint import locate_checkpoint
from mmseg_moe.datasets.class_folders import held_out_loader
from mmseg_moe.evaluation.metrics import MediationMetric
from mmseg_moe.evaluation.pixel_counts import count_pixels, summary
from mmseg_moe.layers.mediation import MediationWeights, mediate, weigh_experts
from mmseg_moe.models import MediatedHead
from mmseg_moe.models.classifiers.mediated_classifier import MediatedClassifier
from mmseg_moe.utils import InputError, Output

from .test import build_test_runner

TIMED_PASSES = 4


def milliseconds(
    run: nn.Module, setting: str, thresholds: Sequence[float], batches: Sequence
) -> list[float]:
    """For each image at each T: every batch's best time. The Ts take turns, to share the noise."""
    best = np.full((len(batches), len(thresholds)), np.inf)
    count = np.zeros(len(batches))
    for _, batch, index in np.ndindex(TIMED_PASSES, *best.shape):
        setattr(run, setting, thresholds[index])
        start = time.perf_counter()
        count[batch] = len(run(batches[batch]).cpu())
        best[batch, index] = min(best[batch, index], time.perf_counter() - start)
    return (1000 * best.sum(0) / count.sum()).round(2).tolist()


MAX_FALSE_STOPS = 1.0  # percent


def _cost(model: MediatedClassifier, image: Tensor, verdict: MediationWeights) -> dict[str, float]:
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
        share_alive = float(verdict.alive[:, index].float().mean())
        total += cost(early, expert.late, expert.score)[0] * share_alive
    return {"M parameters": round(total[0] / 1e6, 2), "MFLOPs": round(total[1] / 1e6, 1)}


class _Answers(NamedTuple):
    """Every network's output for N images, so that the rule can be applied at any T.

    Attributes:
        scores: N × experts, from the confidence modules.
        images: A sample of the inputs, for timing.
    """

    labels: list[int]
    scores: Tensor
    mediator: Tensor
    experts: list[Tensor]
    images: Tensor


def _run_every_network(model: MediatedClassifier, loader: DataLoader) -> _Answers:
    stored = []
    labels = []
    sample = list[Tensor]()
    for step, data in enumerate(loader):
        data = model.data_preprocessor(data)
        shared = model.extract_shared(data["inputs"])
        scores, early = model.scores(shared)
        answers = [expert.finish(x) for expert, x in zip(model.experts, early, strict=True)]
        stored.append([scores, model.mediator(shared), *answers])
        labels += [item.gt_label for item in data["data_samples"]]
        if len(sample) < 8192:  # folders come in class order, so time a sample from all of them
            sample += list(data["inputs"][step % 16 :: 16].clone())
    scores, mediator, *experts = (torch.cat(column) for column in zip(*stored, strict=True))
    order = torch.randperm(len(sample), generator=torch.Generator().manual_seed(0))
    return _Answers(labels, scores, mediator, experts, torch.stack(sample)[order[:256]])


def _rounded_mean(values: Tensor, factor: float = 1) -> float | None:
    return round(factor * float(values.float().mean()), 2) if len(values) else None


def superclass_rows(model: MediatedClassifier, answers: _Answers) -> list[dict]:
    """Table 1, in percent. The mediator stands for the plain network."""
    labels = torch.tensor(answers.labels, device=answers.scores.device)
    owners = model.table.owner[labels]
    rows = []
    for index, (name, group) in enumerate(zip(model.names, model.groups, strict=True)):
        own = owners == index
        experts_answers = labels.new_tensor(group)[answers.experts[index][own].argmax(1)]
        correct = {
            "branching": answers.scores[own].argmax(1) == index,
            "expert top1": experts_answers == labels[own],
            "mediator top1": answers.mediator[own].argmax(1) == labels[own],
        }
        rows.append({"superclass": name, **{k: _rounded_mean(v, 100) for k, v in correct.items()}})
    return rows


def confidence_rows(model: MediatedClassifier, answers: _Answers) -> list[dict]:
    """Table 2: the best score's lead over the next, where the best expert is right or wrong."""
    if len(model.groups) < 2:
        return []
    best = answers.scores.topk(2)
    leads = best.values[:, 0] - best.values[:, 1]
    is_correct = best.indices[:, 0] == model.table.owner[answers.labels]
    return [
        {
            "branching": name,
            "images": len(own),
            "mean lead": _rounded_mean(own),
            "deviation": round(float(own.std()), 2) if len(own) > 1 else None,
        }
        for name, own in (("correct", leads[is_correct]), ("false", leads[~is_correct]))
    ]


def _rows(
    model: MediatedClassifier, stored: _Answers, thresholds: Sequence[float], timed_batch: int = 0
) -> list[dict]:
    labels, scores, mediator, answers, images = stored
    rows = []
    for model.threshold in thresholds:
        verdict = weigh_experts(scores, model.threshold, model.mediator_weight)
        result = mediate(verdict, model.groups, lambda i, s: answers[i][s], lambda s: mediator[s])
        metric = MediationMetric()
        owners = model.table.owner.tolist()
        answers_at_t = zip(labels, result.argmax(1).tolist(), verdict.alive, strict=True)
        samples = [
            {"gt_label": label, "pred_label": guess, "alive": alive, "true_expert": owners[label]}
            for label, guess, alive in answers_at_t
        ]
        metric.process({}, samples)
        rows.append({"T": model.threshold, **metric.compute_metrics(metric.results)})
        if timed_batch:
            rows[-1].update(_cost(model, images[:1], verdict))
    if timed_batch:
        times = milliseconds(model, "threshold", thresholds, images.split(timed_batch))
        rows = [{**row, "ms": ms} for row, ms in zip(rows, times, strict=True)]
    return rows


def choose_threshold(rows: list[dict]) -> float:
    """The lowest T with under 1 % false stops and top-1 within 0.1 of the best such T."""
    safe = [row for row in rows if row["false_stops"] < MAX_FALSE_STOPS] or rows[-1:]
    best = max(row["top1"] for row in safe)
    return min(row["T"] for row in safe if row["top1"] >= best - 0.1)


def sweep_classifier(runner: Runner, thresholds: Sequence[float]) -> dict:
    """T is chosen on the images held out from training."""
    model = runner.model
    answers = _run_every_network(model, runner.test_dataloader)
    result: dict = {
        "val": _rows(model, answers, thresholds, runner.test_dataloader.batch_size),
        "superclasses": superclass_rows(model, answers),
        "confidence": confidence_rows(model, answers),
    }
    loader = held_out_loader(runner.cfg)
    if loader:
        result["held_out"] = _rows(model, _run_every_network(model, loader), thresholds)
        result["chosen_T"] = choose_threshold(result["held_out"])
    return result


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
    numbers = Output(Path(out, "sweep.json"), source).require_free()
    plot = Output(Path(out, "sweep.png"), source).require_free()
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
            ticks = [f"{row['T']:g}" for row in rows]
            axes.plot(ticks, [row[key] for row in rows], "o-", label=key)
        if len(keys) > 1:
            axes.legend(fontsize=7)
    with output.writing() as path:
        figure.savefig(path, metadata={"Software": output.stamp})
