"""Saving a run: the last checkpoints, and the best by validation."""

import re
from collections import deque
from numbers import Real
from pathlib import Path
from typing import Any

import torch
from mmengine.dist import is_main_process
from mmengine.hooks import CheckpointHook
from mmengine.runner import Runner
from mmseg.registry import HOOKS

from mmseg_moe.checkpoint import FORMAT_VERSION, config_to_json, plain_data, read_checkpoint
from mmseg_moe.checkpoint.formats import DamagedCheckpoint, broken_keys
from mmseg_moe.datasets.wrappers import describe_split
from mmseg_moe.utils.config import dataset_configs
from mmseg_moe.utils.errors import InputError
from mmseg_moe.utils.files import atomic_write, remove_partial_files

from ..unwrap import unwrap_model

HEADLINE_METRICS = ("mIoU", "top1", "mDice", "mFscore")


def _scheduler_states(schedulers: list | dict) -> Any:
    if isinstance(schedulers, dict):
        return {name: _scheduler_states(group) for name, group in schedulers.items()}
    return [scheduler.state_dict() for scheduler in schedulers]


def write_checkpoint(
    runner: Runner,
    path: Path,
    file_client_args: dict | None = None,
    save_optimizer: bool = True,
    save_param_scheduler: bool = True,
    meta: dict | None = None,
    by_epoch: bool = True,
    backend_args: dict | None = None,
) -> None:
    """Write mmengine's layout, in plain data and in one step."""
    state = unwrap_model(runner).state_dict()
    if broken := broken_keys(state):
        raise InputError(f"{broken[0]} is no longer finite, so {path.name} was not saved")
    earlier = runner.plan.earlier.meta if runner.plan.earlier else {}
    data: dict = next(dataset_configs(runner.cfg, ("val", "train")), {})
    checkpoint = {
        "meta": {
            "epoch": runner.epoch + by_epoch,
            "iter": runner.iter + (not by_epoch),
            **runner.facts,
            **(meta or {}),
            "seed": runner.seed,
            "lengths": sorted({*earlier.get("lengths", ()), runner.max_iters}),
            "mask_values": data.get("mask_values"),
            "mmseg_moe_format": FORMAT_VERSION,
            "mmseg_moe_config": config_to_json(runner.cfg),
            "mmseg_moe_flags": config_to_json(runner.plan.flags.stored(runner.work_dir)),
            "dataset_meta": getattr(runner.train_dataloader.dataset, "metainfo", {}),
        },
        "state_dict": state,
        "message_hub": {"log_scalars": {}, "runtime_info": {}, "resumed_keys": {}},
    }
    if save_optimizer:
        checkpoint["optimizer"] = runner.optim_wrapper.state_dict()
    if save_param_scheduler and runner.param_schedulers:
        checkpoint["param_schedulers"] = _scheduler_states(runner.param_schedulers)
    runner.call_hook("before_save_checkpoint", checkpoint=checkpoint)
    try:
        with atomic_write(path) as stream:
            torch.save(plain_data(checkpoint), stream)
    except (InputError, RuntimeError) as error:  # torch wraps the stream's own error
        raise InputError(
            f"Could not write {path}: {error.__context__ or error}\n"
            "Earlier checkpoints are intact. Free some space, then pass --resume."
        ) from error


@HOOKS.register_module()
class AtomicCheckpointHook(CheckpointHook):
    """Deletes an old checkpoint only once the new one is whole. ``SafeRunner`` does the writing.

    By default it also keeps the best by validation: the later one, where two tie.
    """

    def __init__(self, *args: Any, save_best: Any = "auto", **kwargs: Any) -> None:
        super().__init__(*args, save_best=save_best, **kwargs)

    def before_train(self, runner: Runner) -> None:
        super().before_train(runner)
        self.keep_ckpt_ids: deque = deque()
        # Checkpoints that a run was told to keep stay kept, whatever a later command says.
        earlier = getattr(getattr(runner, "plan", None), "earlier", None)
        settings = earlier and (earlier.config.get("default_hooks") or {}).get("checkpoint")
        self._kept_until = earlier.meta.get("kept_until", 0) if earlier else 0
        if earlier and (settings or {}).get("max_keep_ckpts", -1) != self.max_keep_ckpts:
            self._kept_until = earlier.meta["epoch" if self.by_epoch else "iter"]
        self._best: dict[str, float] = {}
        if is_main_process():
            remove_partial_files(self.out_dir)

    def _saved(self, prefix: str = "") -> dict[int, Path]:
        before, after = map(re.escape, re.split(r"\{.*\}", prefix + self.filename_tmpl))
        paths = sorted(Path(self.out_dir).iterdir())
        return {
            int(m[1]): p for p in paths if (m := re.fullmatch(rf"{before}(\d+){after}", p.name))
        }

    def _save_checkpoint_with_step(self, runner: Runner, step: int, meta: dict) -> None:
        path = Path(self.out_dir, self.filename_tmpl.format(step))
        self.last_ckpt = str(path)
        runner.save_checkpoint(
            self.out_dir,
            path.name,
            save_optimizer=self.save_optimizer,
            save_param_scheduler=self.save_param_scheduler,
            meta={**meta, "kept_until": self._kept_until},
            by_epoch=self.by_epoch,
        )
        if not is_main_process():
            return
        pointer = Path(runner.work_dir, "last_checkpoint")
        if not pointer.exists() or pointer.read_bytes().strip().endswith(bytes(Path(path.suffix))):
            with atomic_write(pointer) as stream:
                stream.write(bytes(path))
        saved = self._saved() if self.max_keep_ckpts > 0 else {}
        for old in sorted(n for n in saved if self._kept_until < n <= step)[: -self.max_keep_ckpts]:
            saved[old].unlink()

    def _best_so_far(self, key: str, files: dict[int, Path], images: int) -> float | None:
        """A resumed run asks the file, which is right whenever the run was killed."""
        if key not in self._best and files:
            try:
                meta = read_checkpoint(files[max(files)]).meta
            except DamagedCheckpoint:
                return None
            if meta.get("scored_images") == images:
                self._best[key] = meta["scores"][key]
        return self._best.get(key)

    def _save_best_checkpoint(self, runner: Runner, metrics: dict) -> None:
        if not (self.save_best and is_main_process()):
            return
        if "auto" in self.key_indicators:
            known = (key for name in HEADLINE_METRICS for key in metrics if key.endswith(name))
            if headline := next(known, None):
                self._init_rule(["greater"], [headline])
            elif self.rules[0]:
                self._init_rule(self.rules, [next(iter(metrics))])
            else:
                return
        step = runner.epoch if self.by_epoch else runner.iter
        scores = {
            key: float(value)
            for key, value in metrics.items()
            if isinstance(value, Real) and key != "time"
        }
        images = len(runner.val_dataloader.dataset)
        for key in self.key_indicators:
            prefix = f"best_{key}_".replace("/", "_")
            files = self._saved(prefix)
            best = self._best_so_far(key, files, images)
            if best is not None and self.is_better_than[key](best, scores[key]):
                continue
            self._best[key], name = scores[key], prefix + self.filename_tmpl.format(step)
            meta = {"epoch": runner.epoch, "iter": runner.iter, "scores": scores}
            meta.update(
                scored_images=images, scored_on=describe_split(runner.val_dataloader.dataset)
            )
            options = {"save_optimizer": False, "save_param_scheduler": False, "by_epoch": False}
            runner.save_checkpoint(self.out_dir, name, meta=meta, **options)
            for path in files.values():
                if path.name != name:
                    path.unlink()
