"""The first paper's claims on CamVid. The same command resumes."""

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

from mmseg_moe.checkpoint import run_checkpoints
from mmseg_moe.engine.runner import build_runner

from .claims_models import TWO_STAGE, study_config
from .measure import hardware, seconds
from .record import Record, fill_in, markdown

SEEDS = (0, 1, 2)


def baseline_of(name: str) -> str:
    return "FCN baseline" if name.startswith("FCN") else "DeepLab-ASPP baseline"


class Study:
    def __init__(self, record: Record, steps: int, data_root: str | None, work_dir: Path) -> None:
        self.record = record
        self.steps = steps
        self.data_root = data_root
        self.work_dir = work_dir

    def _config(self, name: str, seed: int, label: str = "") -> Config:
        cfg = study_config(name, self.data_root, self.steps)
        folder = re.sub(r"[^\w.+]+", "_", f"{name} {label} {self.steps} {seed}")
        cfg.update(work_dir=str(self.work_dir / folder), resume=True, log_level="ERROR")
        cfg.randomness.seed = seed
        cfg.train_cfg.val_begin = cfg.default_hooks.checkpoint.interval = self.steps + 1
        cfg.default_hooks.gate_monitor = None
        return cfg

    def _stage_one(self, name: str, seed: int) -> str:
        cfg = self._config(baseline_of(name), seed, "stage 1")
        if not run_checkpoints(cfg.work_dir):
            cfg.train_cfg.max_iters = self.steps // 2
            cfg.param_scheduler.switch_at = 1.0
            cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
            build_runner(cfg).train()
        return cfg.work_dir

    def _train(self, name: str, seed: int) -> dict:
        cfg = self._config(name, seed)
        cfg.stage_two_from = self._stage_one(name, seed)
        runner = build_runner(cfg)
        runner.train()
        metrics = runner.val()
        return {key: float(metrics[key]) for key in ("mIoU", "aAcc", "mAcc")}

    def scores(self, name: str) -> list[float]:
        once = partial(self.record.once, model=name, steps=self.steps)
        return [once(partial(self._train, name, seed), seed=seed)["mIoU"] for seed in SEEDS]

    def table(self) -> str:
        costs = self.record.once(measure_costs, model="costs")
        rows = []
        for name in TWO_STAGE:
            own = self.scores(name)
            baseline = self.scores(baseline_of(name))
            spread = f"{statistics.mean(own):.1f} ± {statistics.stdev(own):.1f}"
            gains = ", ".join(f"{a - b:+.1f}" for a, b in zip(own, baseline, strict=True))
            cost = costs["parameters"][name], costs["ms"][name]
            rows.append([name, spread, *cost, "" if name == baseline_of(name) else gains])
        return markdown(["Model", "val mIoU", "M parameters", "ms", "Gain by seed"], rows)


@torch.no_grad()
def measure_costs() -> dict:
    """Whole models, on one 240×180 frame in fp32."""
    device = get_device()
    jobs = dict[str, Callable]()
    parameters = {}
    frame = torch.randn(1, 3, 180, 240, device=device)
    for name in TWO_STAGE:
        model = MODELS.build(study_config(name).model).to(device).eval()
        parameters[name] = round(sum(p.numel() for p in model.parameters()) / 1e6, 2)
        jobs[name] = partial(model, frame, mode="predict")
    times = {name: round(1000 * time) for name, time in seconds(jobs, device, 10).items()}
    return {"hardware": hardware(device), "parameters": parameters, "ms": times}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-root")
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--work-dir", type=Path, default=Path("work_dirs/claims"))
    parser.add_argument("--only", nargs="+", choices=list(TWO_STAGE), help="and write no table")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", module="mmseg|mmengine")
    init_default_scope("mmseg")
    study = Study(Record("claims"), args.steps, args.data_root, args.work_dir)
    for name in args.only or TWO_STAGE:
        study.scores(name)
    if not args.only:
        fill_in("results.md", {"paper": study.table()})


if __name__ == "__main__":
    main()
