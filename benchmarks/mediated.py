"""Mediated Experts on CIFAR-100, and adding classes on CamVid. The same command resumes it."""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from mmengine import Config

from mmseg_moe.apis.arguments import load_config
from mmseg_moe.apis.extend import SHARE_OF_STEPS, extend_mediated
from mmseg_moe.apis.sweep import confusion_matrix, sweep
from mmseg_moe.apis.test import build_test_runner, run_test
from mmseg_moe.engine.runner import build_runner
from mmseg_moe.evaluation.pixel_counts import per_class
from mmseg_moe.models.classifiers.hierarchy import cluster_confusions

from .record import Record, markdown

OLD_CLASSES = 8


def _train(cfg: Config) -> None:
    build_runner(cfg).train()


class Runs:
    def __init__(self, record: Record, data_root: str | None, work_dir: Path) -> None:
        self.record = record
        self.data_root = data_root
        self.work_dir = work_dir

    def config(self, source: str, name: str, steps: int | None = None) -> Config:
        folder = self.work_dir / name.replace(" ", "_")
        cfg = load_config(source, data_root=self.data_root, max_iters=steps, work_dir=folder)
        cfg.update(
            resume=True, log_level="ERROR", val_cfg=None, val_dataloader=None, val_evaluator=None
        )
        return cfg

    def fit(self, cfg: Config, how: Callable = _train) -> Config:
        """Train once. Other jobs disturb processor time less than they do the clock."""

        def timed() -> dict:
            start = time.process_time()
            how(cfg)
            return {
                "steps": cfg.train_cfg.max_iters,
                "cpu_seconds": round(time.process_time() - start),
            }

        self.record.once(timed, trained=Path(cfg.work_dir).name)
        return cfg

    def cpu_seconds(self, cfg: Config) -> int:
        return self.record.find(trained=Path(cfg.work_dir).name)[0]["cpu_seconds"]


@torch.no_grad()
def ensemble(members: list[Config]) -> dict:
    """The mean probabilities of plain networks. A mediated model gives its mediator."""
    outputs = []
    for cfg in members:
        runner = build_test_runner(cfg, cfg.work_dir)
        runner.load_or_resume()
        model = runner.model.eval()
        model.variant = "single"
        samples = [sample for data in runner.test_dataloader for sample in model.test_step(data)]
        outputs.append(torch.stack([sample.pred_score for sample in samples]).cpu())
    labels = torch.tensor([sample.gt_label for sample in samples])

    def top1(scores: torch.Tensor) -> float:
        return round(100 * float((scores.argmax(1) == labels).float().mean()), 2)

    return {"top1": top1(torch.stack(outputs).sum(0)), "members": [*map(top1, outputs)]}


def sweep_table(rows: list[dict]) -> str:
    return markdown(list(rows[0]), [[f"{value:g}" for value in row.values()] for row in rows])


def cifar(runs: Runs, train_only: bool) -> dict[str, str]:
    base = "mediated/r18_cifar100"
    once = runs.record.once
    two = runs.fit(runs.config(base, "two experts"))
    single = runs.fit(runs.config(f"{base}_single", "single"))
    partner = runs.config(f"{base}_single", "partner", two.train_cfg.max_iters // 2)
    partner.randomness.seed = 1
    runs.fit(partner)
    five = runs.config(base, "five experts")
    clusters = once(
        lambda: {"groups": cluster_confusions(*confusion_matrix(two, two.work_dir), 5)},
        model="clusters",
    )
    five.model.superclasses = clusters["groups"]
    runs.fit(five)
    alone = once(lambda: run_test(single, single.work_dir), model="single")["top1"]
    pair = once(lambda: ensemble([two, partner]), model="ensemble")
    unmediated = runs.config(f"{base}_unmediated", "two experts")
    bare = once(lambda: run_test(unmediated, two.work_dir), model="unmediated")["top1"]
    if train_only:
        return {}

    rows = [
        ["Single model, trained as long", "", alone, ""],
        ["The mediator alone (half as long)", "", pair["members"][0], ""],
        ["Plain ensemble of two (half as long each)", "", pair["top1"], ""],
        ["Two experts, unmediated", f"{two.model.threshold:g}", bare, ""],
    ]
    tables = {}
    for name, cfg in (("two", two), ("five", five)):
        result = once(partial(sweep, cfg, cfg.work_dir, cfg.work_dir), model=f"{name} experts")
        chosen = next(row for row in result["val"] if row["T"] == result["chosen_T"])
        label = f"{name.title()} experts, mediated"
        rows.append([label, f"{chosen['T']:g}", chosen["top1"], chosen["false_stops"]])
        tables[name] = sweep_table(result["val"])
    return {**tables, "cifar": markdown(["Model", "T", "top-1", "False stops, %"], rows)}


@torch.no_grad()
def segmenter_scores(cfg: Config) -> dict:
    runner = build_test_runner(cfg, cfg.work_dir)
    runner.load_or_resume()
    confusion = np.zeros((11, 11), np.int64)
    for data in runner.test_dataloader:
        for sample in runner.model.eval().test_step(data):
            label = sample.gt_sem_seg.data.cpu()
            guess = sample.pred_sem_seg.data.cpu()
            confusion += (
                (label * 11 + guess)[label < 11].bincount(minlength=121).view(11, 11).numpy()
            )

    def iou(matrix: np.ndarray) -> np.ndarray:
        return per_class(np.stack([matrix.diagonal(), matrix.sum(0), matrix.sum(1)]))["IoU"]

    # The old classes are scored on their own pixels, which are all that the first model knew.
    old = iou(confusion * (np.arange(11) < OLD_CLASSES)[:, None])[:OLD_CLASSES]
    scores = {"old": old.mean()}
    if confusion[OLD_CLASSES:].any():
        scores.update(new=iou(confusion)[OLD_CLASSES:].mean(), all=iou(confusion).mean())
    return {key: round(float(value), 1) for key, value in scores.items()}


def camvid(runs: Runs, train_only: bool) -> dict[str, str]:
    base = "mediated/r18_camvid"
    static = runs.fit(runs.config(f"{base}_static", "static"))
    steps = round(SHARE_OF_STEPS * static.train_cfg.max_iters)
    tuned = runs.config(base, "fine-tuned", steps)
    # Plain fine-tuning: widen the model in the same way, but freeze nothing.
    tuned.extend_from = static.work_dir
    models = {
        "Before: eight classes": static,
        "`extend`": runs.fit(
            runs.config(base, "extended", steps), partial(extend_mediated, static.work_dir)
        ),
        "Plain fine-tuning, as many steps": runs.fit(tuned),
        "Retraining on all eleven": runs.fit(runs.config(base, "joint")),
    }
    rows = []
    for name, cfg in models.items():
        scores = runs.record.once(partial(segmenter_scores, cfg), model=Path(cfg.work_dir).name)
        figures = [scores.get(key, "") for key in ("old", "new", "all")]
        rows.append([name, *figures, cfg.train_cfg.max_iters, runs.cpu_seconds(cfg)])
    if train_only:
        return {}
    cfg = models["`extend`"]
    over_t = runs.record.once(partial(sweep, cfg, cfg.work_dir, cfg.work_dir), model="pixel sweep")
    header = ["Model", "Old eight", "New three", "All eleven", "Steps", "CPU seconds"]
    return {"addition": markdown(header, rows), "pixels": sweep_table(over_t["val"])}


def main() -> None:
    parts = {"cifar100": cifar, "camvid": camvid}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", choices=list(parts))
    parser.add_argument("--data-root")
    parser.add_argument("--work-dir", type=Path, default=Path("work_dirs/mediated_study"))
    parser.add_argument(
        "--train-only", action="store_true", help="leave out what needs an idle machine"
    )
    args = parser.parse_args()
    warnings.filterwarnings("ignore", module="mmseg|mmengine")
    runs = Runs(Record("mediated"), args.data_root, args.work_dir)
    tables = parts[args.dataset](runs, args.train_only)
    if tables:
        print(*tables.values(), sep="\n\n")


if __name__ == "__main__":
    main()
