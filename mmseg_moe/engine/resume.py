"""Going on with a stored run. Each change of its settings is applied and logged, or refused."""

import os
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmengine import Config
from mmengine.optim import OptimWrapperDict
from mmengine.runner import Runner

from mmseg_moe.checkpoint import Checkpoint, read_checkpoint, run_checkpoints
from mmseg_moe.checkpoint.formats import DamagedCheckpoint
from mmseg_moe.checkpoint.stored_config import config_from_json, stored_config
from mmseg_moe.datasets.provenance import Provenance
from mmseg_moe.utils import InputError
from mmseg_moe.utils.config import as_list, dataset_configs, differences

from .schedules import stage_starts

# What the weights compute, and the classes, are compared when they are loaded.
_FIXED = re.compile(
    r"optim_wrapper.*optimizer\.type|randomness\..*seed|train_cfg\.by_epoch|(fine_tune|stage_two)_from"
)
_LIVE = re.compile(r"(model|optim_wrapper|param_scheduler|train_|val_|\w+_hooks|auto_scale_lr).*")


@dataclass(frozen=True)
class ResumeState:
    """A run's newest intact checkpoint. ``damaged`` names the newer ones."""

    checkpoint: Checkpoint
    config: dict
    damaged: tuple[str, ...]

    @property
    def path(self) -> Path:
        return self.checkpoint.path

    @property
    def meta(self) -> dict:
        return self.checkpoint.meta

    @property
    def args(self) -> dict:
        """See ``RunArgs.stored``."""
        if "mmseg_moe_flags" in self.meta:
            return config_from_json(self.meta["mmseg_moe_flags"])
        return {"max_iters": _length(self.config)}  # all that format 1 shows of them


def find_resume_state(work_dir: Path) -> ResumeState | None:
    errors = []
    paths = run_checkpoints(work_dir)
    for index, path in enumerate(paths):
        try:
            checkpoint = read_checkpoint(path)
        except DamagedCheckpoint as error:
            errors.append(str(error))
            continue
        newer = tuple(other.name for other in paths[:index])
        return ResumeState(checkpoint, stored_config(checkpoint), newer)
    if errors:
        raise InputError(
            "\n".join([*errors, "No checkpoint is intact. Choose another --work-dir."])
        )
    return None


def _length(cfg: Any) -> int | None:
    return (cfg.get("train_cfg") or {}).get("max_iters")


def _staged_parts(cfg: Any) -> dict[str, dict]:
    parts = [*as_list(cfg.get("param_scheduler")), *as_list(cfg.get("custom_hooks"))]
    return {part["type"]: part for part in parts if part.get("switch_at") is not None}


def _follow_length(cfg: Config, saved: dict, done: int, lengths: Sequence[int]) -> None:
    """Switches that the run has passed stay put. All else moves with the new length."""
    before = _length(saved)
    now = _length(cfg)
    if not (before and now):
        return
    if now < done:
        raise InputError(f"The run has done {done} steps, so train_cfg.max_iters cannot be {now}")
    schedulers = (as_list(part.get("param_scheduler")) for part in (cfg, saved))
    for scheduler, stored in zip(*schedulers, strict=False):
        for key in ("end", "T_max", "total_steps"):
            # The config may still state a length that the run had several commands ago.
            if stored.get(key) == before and scheduler.get(key) in (before, *lengths):
                scheduler[key] = now
    earlier = _staged_parts(saved)
    for kind, part in _staged_parts(cfg).items():
        if kind in earlier:
            old = stage_starts(earlier[kind]["switch_at"], before)
            new = stage_starts(part["switch_at"], now)
            kept = [a if a < done else max(b, done) for a, b in zip(old, new, strict=False)]
            if len(old) == len(new) and kept != new:
                fractions = [start / now for start in kept[1:]]
                several = isinstance(part["switch_at"], Sequence)
                part["switch_at"] = fractions if several else fractions[0]


def _require_same_place(cfg: Config, saved: dict) -> None:
    """Without a fingerprint of the data, go by where it is. Data that moved is no longer there."""
    pairs = zip(dataset_configs(saved, ("train",)), dataset_configs(cfg, ("train",)), strict=False)
    for old, new in ((a.get("data_root"), b.get("data_root")) for a, b in pairs):
        if old and new and os.path.exists(old) and os.path.realpath(old) != os.path.realpath(new):
            raise InputError(f"The run trained on {old}, and data_root is now {new}")


def _require_same_meanings(cfg: Config, saved: dict) -> None:
    def meanings(data: dict) -> dict:
        pairs = data.get("mask_values") or ()
        return {v if isinstance(v, int | str) else tuple(v): name for v, name in pairs}

    datasets = (map(meanings, dataset_configs(part, ("train",))) for part in (saved, cfg))
    for old, new in zip(*datasets, strict=False):
        for value in (value for value in old if new.get(value, old[value]) != old[value]):
            raise InputError(
                f"In mask_values, {value} was {old[value]}, and cannot become {new[value]} within "
                "a run. To start a new one, choose another --work-dir."
            )


def continue_from(earlier: ResumeState, cfg: Config) -> list[str]:
    """Fit ``cfg`` to the stored run, and return what differs from it."""
    notes = [f"{name} is damaged: resuming from {earlier.path.name}" for name in earlier.damaged]
    saved = earlier.config
    if not saved:
        return notes
    _follow_length(cfg, saved, earlier.meta["iter"], earlier.meta.get("lengths", ()))
    _require_same_meanings(cfg, saved)
    if not Provenance.from_meta(earlier.meta).trained_on:
        _require_same_place(cfg, saved)
    for key, (old, new) in differences(saved, cfg.to_dict()).items():
        if _FIXED.fullmatch(key):
            if new is not None and (key, new) != ("randomness.seed", earlier.meta.get("seed")):
                raise InputError(
                    f"{key} was {old!r}, and cannot become {new!r} within a run. "
                    "To start a new one, choose another --work-dir."
                )
        elif key == "load_from" and new:
            notes.append(f"load_from={new!r} is not read: a resumed run keeps its own weights")
        elif _LIVE.fullmatch(key) and not key.startswith(("train_pipeline", "default_hooks.cons")):
            notes.append(f"{key}: {old!r} -> {new!r}")
    return notes


def restore_optimizer(wrapper: Any, saved: dict) -> None:
    """Take the moments and the loss scale. Rates and decay are the config's."""
    if isinstance(wrapper, OptimWrapperDict):
        for name, inner in wrapper.items():
            restore_optimizer(inner, saved[name])
        return
    state = wrapper.state_dict()
    counts = [sum(len(group["params"]) for group in s["param_groups"]) for s in (saved, state)]
    if counts[0] != counts[1]:
        raise InputError(
            f"The run trained {counts[0]} tensors, and this config would train {counts[1]}: "
            "what is frozen cannot change on --resume. Start a new run with load_from."
        )
    state.update(
        {key: saved[key] for key in ("state", "loss_scaler") & saved.keys() & state.keys()}
    )
    wrapper.load_state_dict(state)


def advance_schedulers(runner: Runner, saved: Any = None) -> None:
    """Step them afresh to where the run is, so that they follow today's length and rates."""
    groups = runner.param_schedulers or []
    if not isinstance(groups, dict):
        groups = {"": groups}
        saved = saved and {"": saved}
    for name, schedulers in groups.items():
        timed = [s for s in schedulers if not getattr(s, "need_val_args", False)]
        if saved and len(timed) < len(schedulers):  # one follows the scores, so all have a history
            for scheduler, state in zip(schedulers, saved[name], strict=True):
                scheduler.load_state_dict(state)
                values = zip(scheduler.optimizer.param_groups, state["_last_value"], strict=False)
                for group, value in values:
                    group[scheduler.param_name] = value
            continue
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Detected call of")  # that no optimiser has stepped
            for step in range(runner.iter):
                epoch = runner.epoch * step // runner.iter
                epoch_ends = runner.epoch * (step + 1) // runner.iter > epoch
                for scheduler in timed:
                    if epoch_ends or not scheduler.by_epoch:
                        scheduler.step()
