"""Resolving a config for this machine. Each change is listed, and none is made later."""

import copy
from pathlib import Path

from mmengine import Config
from mmengine.device import get_device
from mmengine.dist import get_world_size
from mmseg.registry import HOOKS, MODELS

from mmseg_moe.checkpoint import EXTEND, FINE_TUNE, GROW, START
from mmseg_moe.datasets.analysis.groups import FOLDS
from mmseg_moe.utils import InputError
from mmseg_moe.utils.config import TextSafeConfig, as_list, dataset_configs, settle_model_config

from .hooks.stages import StageHook, TwoStageHook
from .optimizers.fast_optim_wrapper import precision_of
from .process_group import start_processes
from .resume import ResumeState, continue_from, find_resume_state
from .run_state import ResolvedRun

DEFAULT_HOOKS = {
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
    "fine_tune_from": FINE_TUNE,
    "extend_from": EXTEND,
    "grow_from": GROW,
    "stage_two_from": START,
    "load_from": START,
}


def _use_safe_parts(cfg: Config) -> list[str]:
    hooks = cfg.get("default_hooks") or {}
    for name, kind in DEFAULT_HOOKS.items():
        hooks.setdefault(name, {"type": kind})
    hooks.setdefault("checkpoint", {"type": "AtomicCheckpointHook", "interval": 1})
    # None turns a hook off, which mmengine allows only for its own.
    ours = (*DEFAULT_HOOKS, "gate_monitor", "checkpoint_fit", "detail", "familiarity")
    cfg.default_hooks = {k: hook for k, hook in hooks.items() if hook is not None or k not in ours}
    parts = [cfg.default_hooks.checkpoint, cfg.get("train_cfg")]
    parts += [*as_list(cfg.get("val_evaluator")), *as_list(cfg.get("test_evaluator"))]
    changes = []
    saving = cfg.default_hooks.checkpoint
    length = (cfg.get("train_cfg") or {}).get("max_iters")
    if saving and length and saving.get("by_epoch", True):  # such a run is one epoch
        saving.update(by_epoch=False, interval=length)
        changes.append("default_hooks.checkpoint.by_epoch -> False, as the run counts iterations")
    for part in filter(None, parts):
        kind = getattr(part.get("type"), "__name__", part.get("type"))
        safe = SAFE_TYPES.get(kind)
        if safe:
            changes.append(f"{kind} -> {safe}, which computes the same")
            part["type"] = safe
    return list(dict.fromkeys(changes))


def _add_evaluators(cfg: Config) -> list[str]:
    """For a config that has one of our models and a data set of its own, which names no metric."""
    changes = []
    for split in ("val", "test"):
        if cfg.get(f"{split}_dataloader") and f"{split}_evaluator" not in cfg:
            cfg[f"{split}_evaluator"] = {"type": "SceneParsingMetric"}
            changes.append(f"{split}_evaluator -> SceneParsingMetric, since there was none")
    return changes


def _let_epochs_end(cfg: Config) -> list[str]:
    sampler = (cfg.get("train_dataloader") or {}).get("sampler") or {}
    if (cfg.get("train_cfg") or {}).get("max_epochs") and "InfiniteSampler" in str(sampler):
        sampler["type"] = "DefaultSampler"
        return ["InfiniteSampler -> DefaultSampler, since an epoch would never end"]
    return []


def has_blind_experts(cfg: Config) -> bool:
    """Whether training keeps each fold expert blind: they share nothing that learns."""
    model = cfg.model
    return (
        model.get("type") == "LeanEncoderDecoder"
        and model.get("decode_head", {}).get("type") == "FoldExpertsHead"
        and model.decode_head.get("folds", FOLDS) >= FOLDS
        and model.backbone.get("type") == "DINOv2"
        and not model.get("neck")
        and not model.get("auxiliary_head")
        and (cfg.get("train_cfg") or {}).get("type") == "StoredFeatureLoop"
    )


def is_cross_validated(cfg: Config) -> bool:
    """Whether the validation images train too, and only further runs can be blind to them."""
    is_in_folds = any(data.get("folds") is not None for data in dataset_configs(cfg, ("val",)))
    is_asked = (cfg.get("val_cfg") or {}).get("type") == "CrossValidationLoop"
    return is_asked or bool(is_in_folds and cfg.get("train_cfg") and not has_blind_experts(cfg))


def _keep_scoring_blind(cfg: Config) -> list[str]:
    if not is_cross_validated(cfg) or cfg.val_cfg.get("type") == "CrossValidationLoop":
        return []
    cfg.val_cfg = {"type": "CrossValidationLoop"}
    return ["val_cfg -> CrossValidationLoop, since this model learns from the validation images"]


def _bound_scoring(cfg: Config) -> list[str]:
    model = cfg.model.get("module", cfg.model)
    changes = []
    if model.get("type") == "LeanEncoderDecoder" and "keep_logits" not in model:
        model.keep_logits = False
        changes.append("model.keep_logits -> False, so that scoring takes little memory")
    for key in ("val_dataloader", "test_dataloader"):
        if model.get("type") == "EncoderDecoder" and (cfg.get(key) or {}).get("batch_size", 1) > 1:
            cfg[key].batch_size = 1
            changes.append(f"{key}.batch_size -> 1: EncoderDecoder cannot batch mixed sizes")
    return changes


def _share_batch(cfg: Config, options: dict, processes: int) -> tuple[int, list[str]]:
    """A paper's batch is a total. A batch size that the user set stands."""
    loader = cfg.get("train_dataloader") or {}
    paper = cfg.get("total_batch")
    size = loader.get("batch_size", 1)
    untouched = paper and size * paper["processes"] == paper["size"]
    if not untouched or "train_dataloader.batch_size" in options:
        return size * processes, []
    total = max(paper["size"], processes)
    loader["batch_size"] = -(-total // processes)
    note = f"train_dataloader.batch_size {size} -> {loader['batch_size']}, for a total of {total}"
    return total, [] if processes == paper["processes"] else [note]


def _stages(cfg: Config) -> tuple[type | None, tuple[tuple[str, int], ...]]:
    length = (cfg.get("train_cfg") or {}).get("max_iters")
    if length:
        for settings in cfg.get("custom_hooks") or ():
            kind = HOOKS.module_dict.get(settings["type"])
            if kind and issubclass(kind, StageHook):
                starts = kind(settings.get("switch_at")).starts(cfg, length)
                return kind, tuple(zip(kind.NAMES, starts, strict=True))
    return None, ()


def resolve(
    cfg: Config, args: dict | None = None, earlier: ResumeState | None = None
) -> ResolvedRun:
    """``earlier`` is the run to resume, if the caller has read it already."""
    args = args or {}
    settings = copy.deepcopy(cfg._cfg_dict)
    cfg = TextSafeConfig(settings, cfg_text=cfg.text or " ", filename=cfg.filename)
    start_processes(cfg.get("launcher", "none"), (cfg.get("env_cfg") or {}).get("dist_cfg"))
    device = get_device()
    processes = get_world_size()

    settle_model_config(cfg, MODELS)
    total_batch, batch_changes = _share_batch(cfg, args.get("options", {}), processes)
    changes = [*_add_evaluators(cfg), *_use_safe_parts(cfg), *_bound_scoring(cfg), *batch_changes]
    changes += _keep_scoring_blind(cfg) + _let_epochs_end(cfg)
    if earlier is None and cfg.get("resume"):
        earlier = find_resume_state(Path(cfg.work_dir))
    if earlier:
        changes += continue_from(earlier, cfg)
    elif cfg.get("resume"):
        changes.append(f"{cfg.work_dir} has no checkpoint to resume: starting afresh")

    hook, stages = _stages(cfg)
    start = next((key for key in STARTS if cfg.get(key)), None)
    if start == "stage_two_from" and hook is not TwoStageHook:
        raise InputError("--stage-two-from needs a config with TwoStageHook")
    return ResolvedRun(
        cfg=cfg,
        args=args,
        changes=tuple(changes),
        device=device,
        processes=processes,
        precision=precision_of(cfg, device),
        total_batch=total_batch,
        stages=stages,
        start=start,
        first_step=stages[1][1] if start == "stage_two_from" else 0,
        earlier=earlier,
    )
