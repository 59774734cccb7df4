"""Training several configs with several seeds, on every GPU there is."""

import copy
import os
import queue
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import torch
from mmengine import Config

from mmseg_moe.checkpoint import config_to_json, run_checkpoints
from mmseg_moe.checkpoint.stored_config import config_from_json
from mmseg_moe.engine.hooks.stages import END_OF_STAGE_ONE, first_step_of_stage_two
from mmseg_moe.engine.resolve import is_cross_validated
from mmseg_moe.utils.config import as_list, differences
from mmseg_moe.utils.console import Progress, say
from mmseg_moe.utils.errors import InputError
from mmseg_moe.utils.files import atomic_write, read_text
from mmseg_moe.utils.machine import CORES_VARIABLE, available_cores

from .arguments import load_config

# Gates and expert terms are held still in stage 1, and so make no difference to it.
_GATE = re.compile(r"model\.decode_head\.(gate|gate_channels|adaptive)")
_INCIDENTAL = re.compile(r"(data_root|num_workers|work_dir|log_level)$")
_STAGE_TWO_ONLY = re.compile(r"param_scheduler\.restart_factor|work_dir|(test|tta)_.*")


def _without_expert_terms(cfg: Config) -> dict:
    settings = copy.deepcopy(cfg.to_dict())
    head = settings["model"].get("decode_head", {})
    losses = as_list(head.get("loss_decode")) or [{"type": "UpsampleCrossEntropyLoss"}]
    head["loss_decode"] = [loss for loss in losses if loss["type"] != "MixtureOfExpertsLoss"]
    return settings


def shares_stage_one(baseline: Config, variant: Config) -> bool:
    if not 0 < (first_step_of_stage_two(baseline) or 0) < baseline.train_cfg.get("max_iters", 0):
        return False
    if is_cross_validated(variant):  # that stage has seen every fold
        return False
    head = baseline.model.get("decode_head", {})
    has_no_gate = head.get("gate", True) is None or head.get("adaptive") is False
    return all(
        _STAGE_TWO_ONLY.fullmatch(key) or (has_no_gate and _GATE.fullmatch(key))
        for key in differences(_without_expert_terms(baseline), _without_expert_terms(variant))
    )


@dataclass
class _Run:
    """``options`` are those of ``train``. ``baseline`` is the run whose stage 1 it starts from."""

    work_dir: Path
    options: dict
    baseline: "_Run | None" = None
    ended: threading.Event = field(default_factory=threading.Event)


def _devices(jobs: int) -> list[str]:
    """A value of ``CUDA_VISIBLE_DEVICES`` for each run that may go on at once."""
    count = torch.cuda.device_count()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(count)))
    return (visible.split(",")[:count] or [""]) * jobs


def _train_all(runs: list[_Run], devices: list[str]) -> None:
    free: queue.Queue[str] = queue.Queue()
    for device in devices:
        free.put(device)
    cores = str(max(1, available_cores() // len(devices)))
    progress = Progress("Runs", len(runs), announce=True)
    failures: list[str] = []
    stopping = threading.Event()

    def train(run: _Run) -> None:
        baseline = run.baseline
        while baseline and not (baseline.work_dir / END_OF_STAGE_ONE).exists():
            if baseline.ended.wait(0.5):
                break
        device = free.get()
        try:
            if failures or stopping.is_set():
                return
            variables = {"CUDA_VISIBLE_DEVICES": device, CORES_VARIABLE: cores}
            result = subprocess.run(
                [sys.executable, "-m", "mmseg_moe.cli.from_json"],
                input=config_to_json(run.options),
                env={"OMP_NUM_THREADS": cores, **os.environ, **variables},
                capture_output=True,
                encoding="utf-8",
                errors="replace",
            )
            if result.returncode:
                failures.append(f"{run.work_dir} failed:\n{result.stderr[-2000:].strip()}")
            else:
                progress.advance(str(run.work_dir))
        finally:
            free.put(device)
            run.ended.set()

    pool = ThreadPoolExecutor(len(devices))
    try:
        list(pool.map(train, runs))
    finally:  # Ctrl-C reaches the runs too, which save and end
        stopping.set()
        pool.shutdown(cancel_futures=True)
        progress.close()
    if failures:
        raise InputError(f"{failures[0]}\nThe same command goes on from there.")


def _record_settings(cfg: Config, folder: Path) -> None:
    """A finished run would be shown under settings that it never had, so a change is refused."""
    path = folder / "settings.json"
    if path.exists() and any(map(run_checkpoints, folder.glob("seed_*"))):
        before = config_from_json(read_text(path))
        now = config_from_json(config_to_json(cfg))
        changed = [key for key in differences(before, now) if not _INCIDENTAL.search(key)]
        if changed:
            raise InputError(
                f"The runs in {folder} had another {changed[0]}. Remove that folder, or choose "
                "another --work-dir."
            )
    with atomic_write(path) as stream:
        stream.write(config_to_json(cfg).encode())


def train_variants(
    configs: dict[str, str], work_dir: Path, seeds: int | None, jobs: int | None, options: dict
) -> dict[str, list[Path]]:
    """Train or resume each of the named configs, and return the work directories of each.

    Variants of the first config start from its stage 1, and so end after as many steps.
    """
    if min(1 if seeds is None else seeds, 1 if jobs is None else jobs) < 1:
        raise InputError("--seeds and --jobs must be 1 or more")
    loaded = {name: load_config(config, **options) for name, config in configs.items()}
    for name, cfg in loaded.items():
        if "decode_head" not in cfg.model or not cfg.get("val_dataloader"):
            raise InputError(f"compare takes segmentors with validation data, and {name} is none")
    for name, cfg in loaded.items():
        _record_settings(cfg, work_dir / name)
    first = next(iter(loaded))
    runs: dict[str, list[_Run]] = {name: [] for name in configs}
    for name, config in configs.items():
        is_variant = name != first and shares_stage_one(loaded[first], loaded[name])
        if is_variant:
            say(f"{name} starts from stage 1 of {first}")
        for seed in range(seeds or 1):
            folder = work_dir / name / f"seed_{seed}"
            settings = {**options, "source": config, "work_dir": folder, "resume": True}
            settings["cfg_options"] = {**options.get("cfg_options", {}), "randomness.seed": seed}
            baseline = runs[first][seed] if is_variant else None
            if baseline:
                settings["stage_two_from"] = baseline.work_dir
            runs[name].append(_Run(folder, settings, baseline))
    _train_all([run for seeded in runs.values() for run in seeded], _devices(jobs or 1))
    return {name: [run.work_dir for run in seeded] for name, seeded in runs.items()}
