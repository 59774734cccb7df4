"""The classifier's accuracy and cost over T (Figures 3 and 4, Table 3)."""

from collections.abc import Sequence

import numpy as np
import torch
from mmengine.runner import Runner
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torch.utils.flop_counter import FlopCounterMode

from mmseg_moe.datasets.held_out import held_out_loader
from mmseg_moe.layers.mediation import MediationWeights, mediate, weigh_experts
from mmseg_moe.models.classifiers.mediated_classifier import MediatedClassifier

from .mediation_metric import MediationMetric
from .timing import milliseconds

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
        total += cost(early, expert.late, expert.score)[0] * float(
            verdict.alive[:, index].float().mean()
        )
    return {"M parameters": round(total[0] / 1e6, 2), "MFLOPs": round(total[1] / 1e6, 1)}


def _rows(
    model: MediatedClassifier, loader: DataLoader, thresholds: Sequence[float], timed: bool
) -> list[dict]:
    """Run every network once, and apply the rule to the stored answers at each T."""
    stored = []
    labels = []
    batches = list[Tensor]()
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
        if timed:
            rows[-1].update(_cost(model, images[:1], verdict))
    if timed:
        times = milliseconds(model, "threshold", thresholds, images.split(loader.batch_size))
        rows = [{**row, "ms": ms} for row, ms in zip(rows, times, strict=True)]
    return rows


def choose_threshold(rows: list[dict]) -> float:
    """The lowest T with under 1 % false stops and top-1 within 0.1 of the best such T."""
    safe = [row for row in rows if row["false_stops"] < MAX_FALSE_STOPS] or rows[-1:]
    best = max(row["top1"] for row in safe)
    return min(row["T"] for row in safe if row["top1"] >= best - 0.1)


def sweep_classifier(runner: Runner, thresholds: Sequence[float]) -> dict:
    """T is chosen on the images held out from training."""
    result: dict = {"val": _rows(runner.model, runner.test_dataloader, thresholds, timed=True)}
    loader = held_out_loader(runner.cfg)
    if loader:
        result["held_out"] = _rows(runner.model, loader, thresholds, timed=False)
        result["chosen_T"] = choose_threshold(result["held_out"])
    return result
