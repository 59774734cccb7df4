"""The first paper's claims, and MMSeg's heads, on CamVid. The same command resumes."""

import argparse
import re
import statistics
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from mmengine import Config
from mmengine.device import get_device
from mmengine.registry import init_default_scope
from mmseg.registry import MODELS

from mmseg_moe.training.run import train
from mmseg_moe.weights import run_checkpoints

from .claims_models import SEARCHED, TWO_STAGE, study_config
from .measure import hardware, seconds
from .record import Record, fill_in, markdown

SEEDS = (0, 1, 2)
RATES = (2.5e-4, 5e-4, 1e-3)
SHIPPED_RATE = 5e-4
MODELS_IN_STUDY = (*SEARCHED, *TWO_STAGE)


class Study:
    def __init__(self, record: Record, steps: int, data_root: str | None, work_dir: Path) -> None:
        self.record, self.steps, self.data_root, self.work_dir = record, steps, data_root, work_dir

    def _config(self, name: str, rate: float, seed: int, label: str = "") -> Config:
        cfg = study_config(name, self.data_root, self.steps)
        folder = re.sub(r"[^\w.+]+", "_", f"{name} {label} {self.steps} {rate} {seed}")
        cfg.update(work_dir=str(self.work_dir / folder), resume=True, log_level="ERROR")
        cfg.optim_wrapper.optimizer.lr, cfg.randomness.seed = rate, seed
        cfg.train_cfg.val_begin = cfg.default_hooks.checkpoint.interval = self.steps + 1
        cfg.default_hooks.gate_monitor = None
        return cfg

    def _stage_one(self, name: str, seed: int) -> str:
        baseline = "FCN baseline" if name.startswith("FCN") else "DeepLab-ASPP baseline"
        cfg = self._config(baseline, SHIPPED_RATE, seed, "stage 1")
        if not run_checkpoints(cfg.work_dir):
            cfg.train_cfg.max_iters = self.steps // 2
            cfg.param_scheduler.switch_at = 1.0
            cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
            train(cfg)
        return cfg.work_dir

    def _train(self, name: str, rate: float, seed: int) -> dict:
        cfg = self._config(name, rate, seed)
        if name in TWO_STAGE:
            cfg.stage_two_from = self._stage_one(name, seed)
        metrics = train(cfg).val()
        return {key: float(metrics[key]) for key in ("mIoU", "aAcc", "mAcc")}

    def result(self, name: str, rate: float, seed: int) -> dict:
        job = partial(self._train, name, rate, seed)
        return self.record.once(job, model=name, steps=self.steps, lr=rate, seed=seed)

    def best_rate(self, name: str) -> float:
        if name not in SEARCHED:
            return SHIPPED_RATE
        return max(RATES, key=lambda rate: self.result(name, rate, SEEDS[0])["mIoU"])

    def scores(self, name: str) -> list[float]:
        return [self.result(name, self.best_rate(name), seed)["mIoU"] for seed in SEEDS]

    def tables(self) -> dict[str, str]:
        costs = self.record.once(measure_costs, model="costs")

        def row(name: str) -> list:
            scores = self.scores(name)
            spread = f"{statistics.mean(scores):.1f} ± {statistics.stdev(scores):.1f}"
            return [name, spread, costs["parameters"][name], costs["ms"][name]]

        def gain(name: str) -> str:
            baseline = "FCN baseline" if name.startswith("FCN") else "DeepLab-ASPP baseline"
            gains = [a - b for a, b in zip(self.scores(name), self.scores(baseline), strict=True)]
            return "" if name == baseline else ", ".join(f"{gain:+.1f}" for gain in gains)

        header = ["Model", "val mIoU", "M parameters", "ms"]
        search = {
            name: " / ".join(f"{self.result(name, rate, 0)['mIoU']:.1f}" for rate in RATES)
            for name in SEARCHED
        }
        return {
            "peers": markdown(
                [*header, "Seed 0 at each rate"], [[*row(n), search[n]] for n in SEARCHED]
            ),
            "paper": markdown([*header, "Gain by seed"], [[*row(n), gain(n)] for n in TWO_STAGE]),
        }


@torch.no_grad()
def measure_costs() -> dict:
    """Whole models, less any auxiliary head, on one 240×180 frame in fp32."""
    device, jobs, parameters = get_device(), dict[str, Callable](), {}
    frame = torch.randn(1, 3, 180, 240, device=device)
    for name in MODELS_IN_STUDY:
        model = MODELS.build({**study_config(name).model, "auxiliary_head": None}).to(device).eval()
        parameters[name] = round(sum(p.numel() for p in model.parameters()) / 1e6, 2)
        jobs[name] = partial(model, frame, mode="predict")
    times = {name: round(1000 * time) for name, time in seconds(jobs, device, 10).items()}
    return {"hardware": hardware(device), "parameters": parameters, "ms": times}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-root")
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--work-dir", type=Path, default=Path("work_dirs/claims"))
    parser.add_argument("--only", nargs="+", choices=MODELS_IN_STUDY, help="and write no tables")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", module="mmseg|mmengine")
    init_default_scope("mmseg")
    study = Study(Record("claims"), args.steps, args.data_root, args.work_dir)
    for name in args.only or MODELS_IN_STUDY:
        study.scores(name)
    if not args.only:
        fill_in("results.md", study.tables())


if __name__ == "__main__":
    main()
