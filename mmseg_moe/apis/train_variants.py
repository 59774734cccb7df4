"""Training several configs with several seeds, on every GPU there is."""

import copy
import os
import queue
import re
import subprocess
import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import torch
from mmengine import Config
from mmengine.registry import DefaultScope
from mmseg.registry import DATASETS

from mmseg_moe.checkpoint import config_to_json, locate_checkpoint, run_checkpoints
from mmseg_moe.checkpoint.stored_config import config_from_json
from mmseg_moe.engine.hooks.stages import END_OF_STAGE_ONE, first_step_of_stage_two
from mmseg_moe.engine.resolve import STARTS, is_cross_validated
from mmseg_moe.utils import (
    building_from_config,
    cached_map,
    file_digest,
    file_stamp,
    say_notes,
    text_digest,
)
from mmseg_moe.utils.config import as_list, dataset_configs, differences
from mmseg_moe.utils.console import Progress, say
from mmseg_moe.utils.errors import InputError
from mmseg_moe.utils.files import atomic_write, read_text
from mmseg_moe.utils.machine import CORES_VARIABLE, available_cores

from .arguments import configure, make_args

# Gates and expert terms are held still in stage 1, and so make no difference to it.
_GATE = re.compile(r"model\.decode_head\.(gate(\..*)?|gate_channels|adaptive)")
_STAGE_TWO_LOSSES = ("MixtureOfExpertsLoss", "LoadBalancingLoss")
_INCIDENTAL = re.compile(r"(data_root|num_workers|work_dir|log_level)$")
_DIVERGED = re.compile("Try a lower learning rate|is no longer finite")
_STAGE_TWO_ONLY = re.compile(r"param_scheduler\.restart_factor|work_dir|(test|tta)_.*")


def _without_expert_terms(cfg: Config) -> dict:
    settings = copy.deepcopy(cfg.to_dict())
    head = settings["model"].get("decode_head", {})
    losses = as_list(head.get("loss_decode")) or [{"type": "UpsampleCrossEntropyLoss"}]
    head["loss_decode"] = [loss for loss in losses if loss["type"] not in _STAGE_TWO_LOSSES]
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
    has_diverged: bool = False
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
            lacks_start = baseline and not (baseline.work_dir / END_OF_STAGE_ONE).exists()
            run.has_diverged = bool(lacks_start and baseline and baseline.has_diverged)
            if failures or stopping.is_set() or run.has_diverged:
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
            run.has_diverged = bool(result.returncode and _DIVERGED.search(result.stderr))
            if result.returncode and not run.has_diverged:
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


def _code_digests(cfg: Config) -> dict[str, str]:
    """Of the user's modules that the config imports, and of those that they mention."""
    digests = {}
    names = (cfg.get("custom_imports") or {}).get("imports") or []
    pending = [names] if isinstance(names, str) else list(names)
    while pending:
        name = pending.pop()
        file = getattr(sys.modules.get(name), "__file__", None) or ""
        is_library = "site-packages" in file or file.startswith(sysconfig.get_path("stdlib"))
        is_new = name not in digests and not name.startswith(("mmseg_moe", "__main__"))
        if file.endswith(".py") and is_new and not is_library:
            digests[name] = file_digest(file)
            words = re.findall(r"\w+", Path(file).read_text("utf-8", "replace"))
            pending += [other for other in list(sys.modules) if other.split(".")[-1] in words]
    return {f"version of the module {name}": digest for name, digest in digests.items()}


@building_from_config()
def _data_digest(cfg: Config) -> str:
    files: list = []
    for settings in dataset_configs(cfg, ("train", "val")):
        dataset = DATASETS.build({**settings, "pipeline": []})
        for item in map(dataset.get_data_info, range(len(dataset))):
            files += filter(None, [item.get("img_path"), item.get("seg_map_path")])
    return text_digest(list(cached_map(file_digest, files, file_stamp)))


def _record_settings(cfg: Config, folder: Path) -> None:
    """A finished run would be shown for what it never had, so a change is refused."""
    path = folder / "settings.json"
    digests = {**_code_digests(cfg), "version of the images or labels": _data_digest(cfg)}
    for key in filter(cfg.get, STARTS):
        digests[f"version of its {key}"] = file_digest(locate_checkpoint(cfg[key]))
    if path.exists() and any(map(run_checkpoints, folder.glob("seed_*"))):
        before = config_from_json(read_text(path))
        known = before.pop("digests", {})
        now = config_from_json(config_to_json(cfg))
        changed = [key for key in differences(before, now) if not _INCIDENTAL.search(key)]
        changed += [key for key, digest in digests.items() if known.get(key, digest) != digest]
        if changed:
            raise InputError(
                f"The runs in {folder} had another {changed[0]}. Remove that folder, or choose "
                "another --work-dir."
            )
    with atomic_write(path) as stream:
        stream.write(config_to_json({**cfg.to_dict(), "digests": digests}).encode())


def _folder_name(name: str) -> str:
    """A varied value may hold any character."""
    config, _, value = name.partition("=")
    plain = re.sub(r"[^\w.+= -]", "_", value)[:100]
    return name if plain == value else f"{config}={plain}-{text_digest(value)[:8]}"


def train_variants(
    variants: list[dict[str, dict]], work_dir: Path, seeds: int | None, jobs: int | None
) -> list[dict[str, list[Path]]]:
    """Train or resume each, and return the work directories of its seeds, in the same layout.

    Variants of the first start from its stage 1, and so end after as many steps.

    Args:
        variants: For each, the options of ``train`` at each of its learning rates, by name.
    """
    if min(1 if seeds is None else seeds, 1 if jobs is None else jobs) < 1:
        raise InputError("--seeds and --jobs must be 1 or more")
    trials = {name: options for variant in variants for name, options in variant.items()}
    loaded = {name: configure(make_args(**options)) for name, options in trials.items()}
    for name, cfg in loaded.items():
        if "decode_head" not in cfg.model or not cfg.get("val_dataloader"):
            raise InputError(f"compare takes segmentors with validation data, and {name} is none")
        with DefaultScope.overwrite_default_scope("mmseg"):
            _record_settings(cfg, work_dir / _folder_name(name))
    runs: dict[str, list[_Run]] = {}
    for name, options in trials.items():
        firsts = [] if name in variants[0] else variants[0]
        first = next((n for n in firsts if shares_stage_one(loaded[n], loaded[name])), None)
        if first:
            say(f"{name} starts from stage 1 of {first}")
        for seed in range(seeds or 1):
            folder = work_dir / _folder_name(name) / f"seed_{seed}"
            settings = {**options, "work_dir": folder, "resume": True}
            settings["cfg_options"] = {**options.get("cfg_options", {}), "randomness.seed": seed}
            baseline = runs[first][seed] if first else None
            if baseline:
                settings["stage_two_from"] = baseline.work_dir
            runs.setdefault(name, []).append(_Run(folder, settings, baseline))
    _train_all([run for seeded in runs.values() for run in seeded], _devices(jobs or 1))
    finished = {
        name: [run.work_dir for run in seeded]
        for name, seeded in runs.items()
        if not any(run.has_diverged for run in seeded)
    }
    for names in variants:
        if finished.keys().isdisjoint(names):
            raise InputError(f"The loss of {', '.join(names)} diverged. Try a lower learning rate.")
    say_notes(f"{name} diverged, and is left out" for name in runs if name not in finished)
    return [{name: finished[name] for name in names if name in finished} for names in variants]
