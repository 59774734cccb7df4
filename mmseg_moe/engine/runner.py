import copy
import uuid
from pathlib import Path
from typing import Any

import torch
from mmengine import Config
from mmengine.device import get_device
from mmengine.dist import master_only
from mmengine.logging import MessageHub
from mmengine.runner import Runner
from mmengine.visualization import Visualizer
from mmseg.registry import RUNNERS
from torch import nn

from ..checkpoints import (
    FORMAT_VERSION,
    config_to_json,
    latest_checkpoint,
    plain_data,
    read_checkpoint,
)
from ..compat.cpu_distributed import start_gloo, wrap_for_cpu
from ..errors import InputError
from ..files import atomic_write
from .resuming import keep_past_switches
from .starting_weights import (
    load_for_fine_tuning,
    load_widened,
    require_arrival,
    skip_pretrained,
    vet_pretrained,
)
from .unwrap import bare_model

# The other ranks wait while the first reads all the data, which can outlast NCCL's ten minutes.
TIMEOUT_SECONDS = 4 * 3600
GUARDS = {
    "data_check": "DataCheckHook",
    "checkpoint_fit": "CheckpointFitHook",
    "finite_loss": "FiniteLossHook",
    "same_buffers": "SameBuffersHook",
}


def _with_safe_parts(cfg: Config) -> Config:
    """Swap MMSeg's stock parts for subclasses that compute the same."""
    cfg = copy.deepcopy(cfg)
    hooks = cfg.get("default_hooks") or {}
    for name, kind in GUARDS.items():
        hooks.setdefault(name, {"type": kind})
    hooks.setdefault("checkpoint", {"type": "CheckpointHook", "interval": 1})
    # None turns a hook off, which mmengine allows only for its own.
    off = [name for name in (*GUARDS, "gate_monitor") if hooks.get(name) is None]
    cfg.default_hooks = {name: hook for name, hook in hooks.items() if name not in off}
    evaluators = [cfg.get("val_evaluator"), cfg.get("test_evaluator")]
    metrics = [m for e in evaluators for m in (e if isinstance(e, list) else [e])]
    for part, stock, ours in (
        (cfg.default_hooks.checkpoint, "CheckpointHook", "AtomicCheckpointHook"),
        (cfg.get("train_cfg"), "IterBasedTrainLoop", "ResumableTrainLoop"),
        *((metric, "IoUMetric", "SceneParsingMetric") for metric in metrics),
    ):
        if part and part.get("type") == stock:
            part["type"] = ours
    return cfg


@RUNNERS.register_module()
class SafeRunner(Runner):
    """mmengine's runner, made not to lose work or run code from a checkpoint, and to use gloo.

    Besides mmengine's settings, it reads ``fine_tune_from``, ``extend_from`` and
    ``allow_partial_pretrained``.
    """

    _has_loaded: bool

    @classmethod
    def from_cfg(cls, cfg: Config) -> "SafeRunner":
        cfg = _with_safe_parts(cfg)
        if cfg.get("resume") and (earlier := latest_checkpoint(cfg["work_dir"])):
            keep_past_switches(cfg, read_checkpoint(earlier)["meta"])
        return super().from_cfg(cfg)

    def setup_env(self, env_cfg: dict) -> None:
        dist_cfg = {"timeout": TIMEOUT_SECONDS, **env_cfg.get("dist_cfg", {})}
        if self.distributed and get_device() == "cpu":
            start_gloo(dist_cfg["timeout"])
        super().setup_env({**env_cfg, "dist_cfg": dist_cfg})

    def wrap_model(self, model_wrapper_cfg: dict | None, model: nn.Module) -> nn.Module:
        if self.distributed and get_device() == "cpu":
            return wrap_for_cpu(model, self.cfg.get("find_unused_parameters", False))
        return super().wrap_model(model_wrapper_cfg, model)

    def build_visualizer(self, visualizer: Any = None) -> Visualizer:
        # Visualisers are singletons by name: a second run in one process would log to the first.
        if isinstance(visualizer, dict):
            visualizer = {**visualizer, "name": uuid.uuid4().hex}
        return super().build_visualizer(visualizer)

    def build_message_hub(self, message_hub: dict | None = None) -> MessageHub:
        return super().build_message_hub({"name": uuid.uuid4().hex})  # likewise

    def dump_config(self) -> None:
        """Wait for ``train``: a refused run or a test must not replace an earlier run's config."""

    def train(self) -> nn.Module:
        earlier = latest_checkpoint(self.work_dir)
        if earlier and not self._resume:
            raise InputError(
                f"{self.work_dir} holds an earlier run ({earlier.name}). "
                "Add --resume to its command to continue it, or choose another --work-dir."
            )
        # With nothing to resume, `load_from` keeps its meaning of starting weights.
        self._resume_from = earlier
        if self._resume and not earlier:
            self.logger.warning(f"{self.work_dir} has no checkpoint to resume: starting afresh")
        source = self.cfg.filename and Path(self.cfg.filename).resolve()
        if not source or source.parent != Path(self.work_dir).resolve():
            super().dump_config()
        return super().train()

    def _init_model_weights(self) -> None:
        model = bare_model(self)
        sources = (self.cfg.get("fine_tune_from"), self.cfg.get("extend_from"))
        if self._resume_from or self._load_from or any(sources):
            skip_pretrained(model)
        vetted = vet_pretrained(model)
        super()._init_model_weights()
        for part in () if self.cfg.get("allow_partial_pretrained") else vetted:
            require_arrival(*part)

    def load_or_resume(self) -> None:
        if self._has_loaded:
            return
        training = hasattr(self, "_resume_from")
        if training and self._resume_from:
            self.resume(str(self._resume_from))
        elif training and self.cfg.get("fine_tune_from"):
            load_for_fine_tuning(bare_model(self), self.cfg.fine_tune_from)
        elif training and self.cfg.get("extend_from"):
            load_widened(bare_model(self), self.cfg.extend_from)
        elif self._load_from:
            self.load_checkpoint(self._load_from)
        self._has_loaded = True

    def load_checkpoint(self, filename: str, *args: Any, **kwargs: Any) -> dict:
        checkpoint = {**read_checkpoint(filename), "source": filename}
        checkpoint["meta"].pop("config", None)  # `resume` would execute it
        self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
        state = {key.removeprefix("module."): t for key, t in checkpoint["state_dict"].items()}
        bare_model(self).load_state_dict(state, strict=False)  # CheckpointFitHook has judged it
        self._has_loaded = True
        self.logger.info(f"Loaded {filename}")
        meta, loop = checkpoint["meta"], self._train_loop
        if hasattr(loop, "dataloader"):  # the classes were compared; spare a false alarm
            meta["dataset_meta"] = getattr(loop.dataloader.dataset, "metainfo", None)
        return checkpoint

    @master_only
    def save_checkpoint(
        self,
        out_dir: str,
        filename: str,
        file_client_args: dict | None = None,
        save_optimizer: bool = True,
        save_param_scheduler: bool = True,
        meta: dict | None = None,
        by_epoch: bool = True,
        backend_args: dict | None = None,
    ) -> None:
        """Write mmengine's layout, in plain data and in one step."""
        state = bare_model(self).state_dict()
        if broken := [key for key, tensor in state.items() if not tensor.isfinite().all()]:
            raise InputError(f"{broken[0]} is no longer finite, so {filename} was not saved")
        dataset_meta = getattr(self.train_dataloader.dataset, "metainfo", {})
        best = {k: v for k, v in self.message_hub.runtime_info.items() if k.startswith("best_")}
        checkpoint = {
            "meta": {
                "epoch": self.epoch + by_epoch,
                "iter": self.iter + (not by_epoch),
                **(meta or {}),
                "seed": self.seed,
                "mmseg_moe_format": FORMAT_VERSION,
                "mmseg_moe_config": config_to_json(self.cfg),
                "dataset_meta": dataset_meta,
            },
            "state_dict": state,
            "message_hub": {
                "log_scalars": {},
                "runtime_info": best,
                "resumed_keys": dict.fromkeys(best, True),
            },
        }
        if save_optimizer:
            checkpoint["optimizer"] = self.optim_wrapper.state_dict()
        if save_param_scheduler and self.param_schedulers:
            checkpoint["param_schedulers"] = _scheduler_states(self.param_schedulers)
        self.call_hook("before_save_checkpoint", checkpoint=checkpoint)
        path = Path(out_dir, filename)
        try:
            with atomic_write(path) as stream:
                torch.save(plain_data(checkpoint), stream)
        except (OSError, RuntimeError) as error:
            raise InputError(
                f"Could not write {path}: {error.__context__ or error}\n"
                "Earlier checkpoints are intact. Free some space, then pass --resume."
            ) from error


def _scheduler_states(schedulers: list | dict) -> Any:
    if isinstance(schedulers, dict):
        return {name: _scheduler_states(group) for name, group in schedulers.items()}
    return [scheduler.state_dict() for scheduler in schedulers]
