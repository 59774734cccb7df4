"""A config and a machine give one frozen plan. Nothing changes the config after this."""

import copy
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmengine import Config
from mmengine.device import get_device
from mmengine.dist import get_world_size
from mmseg.registry import HOOKS, MODELS

from mmseg_moe import checkpoint as weights
from mmseg_moe.apis.arguments import Flags
from mmseg_moe.utils.config import TextSafeConfig, as_list, settle_model_config
from mmseg_moe.utils.errors import InputError

from .hooks.stages import StageHook, TwoStageHook
from .optimizers.fast_optim_wrapper import precision_of
from .process_group import start_processes
from .resume import ResumeState, continue_from, find_resume_state

GUARDS = {
    "data_check": "DataCheckHook",
    "finite_loss": "FiniteLossHook",
    "same_buffers": "SameBuffersHook",
    "console": "ConsoleHook",
    "report": "ReportHook",
}
# Subclasses that compute the same, but lose no work and miscount no pixel.
SAFE_TYPES = {
    "CheckpointHook": "AtomicCheckpointHook",
    "IterBasedTrainLoop": "ResumableTrainLoop",
    "IoUMetric": "SceneParsingMetric",
}
STARTS = {
    "fine_tune_from": weights.FINE_TUNE,
    "extend_from": weights.EXTEND,
    "grow_from": weights.GROW,
    "stage_two_from": weights.START,
    "load_from": weights.START,
}


@dataclass(frozen=True)
class Plan:
    """All that a run will do.

    Attributes:
        changes: Each difference from the config as given, and from the run that is resumed.
        stages: Each stage's name and first iteration.
        start: The key of ``STARTS`` that names the starting weights, if any does.
        first_step: Where ``stage_two_from`` enters the schedule.
        total_batch: Over all processes.
    """

    cfg: Config
    flags: Flags
    changes: tuple[str, ...]
    device: str
    processes: int
    precision: str
    total_batch: int
    stages: tuple[tuple[str, int], ...]
    start: str | None
    first_step: int
    earlier: ResumeState | None

    def to_json(self, stamp: str, loop_notes: dict[str, str]) -> str:
        facts = {key: item for key, item in vars(self).items() if key not in ("cfg", "earlier")}
        facts.update(
            loop=loop_notes,
            flags=self.flags.stored(self.cfg.work_dir),
            resumed_from=self.earlier and self.earlier.path.name,
        )
        config = json.loads(weights.config_to_json(self.cfg))
        return json.dumps({"written_by": stamp, **facts, "config": config}, indent=1, default=str)


def _use_safe_parts(cfg: Config) -> list[str]:
    hooks = cfg.get("default_hooks") or {}
    for name, kind in GUARDS.items():
        hooks.setdefault(name, {"type": kind})
    hooks.setdefault("checkpoint", {"type": "AtomicCheckpointHook", "interval": 1})
    # None turns a hook off, which mmengine allows only for its own.
    ours = (*GUARDS, "gate_monitor", "checkpoint_fit")
    cfg.default_hooks = {k: hook for k, hook in hooks.items() if hook is not None or k not in ours}
    parts = [cfg.default_hooks.checkpoint, cfg.get("train_cfg")]
    parts += [*as_list(cfg.get("val_evaluator")), *as_list(cfg.get("test_evaluator"))]
    changes = []
    saving, length = cfg.default_hooks.checkpoint, (cfg.get("train_cfg") or {}).get("max_iters")
    if saving and length and saving.get("by_epoch", True):  # such a run is one epoch
        saving.update(by_epoch=False, interval=length)
        changes.append("default_hooks.checkpoint.by_epoch -> False, as the run counts iterations")
    for part in filter(None, parts):
        kind = getattr(part.get("type"), "__name__", part.get("type"))
        if safe := SAFE_TYPES.get(kind):
            changes.append(f"{kind} -> {safe}, which computes the same")
            part["type"] = safe
    return list(dict.fromkeys(changes))


def _bound_scoring(cfg: Config) -> list[str]:
    model, changes = cfg.model.get("module", cfg.model), []
    if model.get("type") == "LeanEncoderDecoder" and "keep_logits" not in model:
        model.keep_logits = False
        changes.append("model.keep_logits was unset -> False, to score in bounded memory")
    for key in (
        ("val_dataloader", "test_dataloader") if model.get("type") == "EncoderDecoder" else ()
    ):
        if (cfg.get(key) or {}).get("batch_size", 1) > 1:
            cfg[key].batch_size = 1
            changes.append(f"{key}.batch_size -> 1: EncoderDecoder cannot batch mixed sizes")
    return changes


def _share_batch(cfg: Config, flags: Flags, processes: int) -> tuple[int, list[str]]:
    """A paper's batch is a total. A batch size that the user set stands."""
    loader, paper = cfg.get("train_dataloader") or {}, cfg.get("total_batch")
    size = loader.get("batch_size", 1)
    untouched = paper and size * paper["processes"] == paper["size"]
    if not untouched or "train_dataloader.batch_size" in flags.options:
        return size * processes, []
    total = max(paper["size"], processes)
    loader["batch_size"] = -(-total // processes)
    note = f"train_dataloader.batch_size {size} -> {loader['batch_size']}, for a total of {total}"
    return total, [note] * (processes != paper["processes"])


def _stages(cfg: Config) -> tuple[Any, tuple[tuple[str, int], ...]]:
    length = (cfg.get("train_cfg") or {}).get("max_iters")
    for settings in cfg.get("custom_hooks") or () if length else ():
        kind = HOOKS.module_dict.get(settings["type"])
        if kind and issubclass(kind, StageHook):
            starts = kind(settings.get("switch_at")).starts(cfg, length)
            return kind, tuple(zip(kind.NAMES, starts, strict=True))
    return None, ()


def make_plan(cfg: Config, flags: Flags | None = None) -> Plan:
    flags = flags or Flags()
    settings = copy.deepcopy(cfg._cfg_dict)
    cfg = TextSafeConfig(settings, cfg_text=cfg.text or " ", filename=cfg.filename)
    start_processes(cfg.get("launcher", "none"), (cfg.get("env_cfg") or {}).get("dist_cfg"))
    device, processes = get_device(), get_world_size()

    settle_model_config(cfg, MODELS)
    total_batch, batch_changes = _share_batch(cfg, flags, processes)
    changes = [*_use_safe_parts(cfg), *_bound_scoring(cfg), *batch_changes]
    earlier = find_resume_state(Path(cfg.work_dir)) if cfg.get("resume") else None
    if earlier:
        changes += continue_from(earlier, cfg)
    elif cfg.get("resume"):
        changes.append(f"{cfg.work_dir} has no checkpoint to resume: starting afresh")

    hook, stages = _stages(cfg)
    start = next((key for key in STARTS if cfg.get(key)), None)
    if start == "stage_two_from" and hook is not TwoStageHook:
        raise InputError("--stage-two-from needs a config with TwoStageHook")
    first_step = stages[1][1] if start == "stage_two_from" else 0
    precision = precision_of(cfg, device)
    return Plan(
        cfg, flags, tuple(changes), device, processes, precision, total_batch, stages, start,
        first_step, earlier,
    )  # fmt: skip
