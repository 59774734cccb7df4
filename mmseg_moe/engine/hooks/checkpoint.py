"""Saving a run: the last checkpoints, and the best by validation."""

import math
import re
from collections import deque
from pathlib import Path
from typing import Any

import torch
from mmengine.dist import is_main_process
from mmengine.hooks import CheckpointHook
from mmengine.runner import Runner
from mmseg.registry import HOOKS

from mmseg_moe.checkpoint import FORMAT_VERSION, config_to_json, plain_data, read_checkpoint
from mmseg_moe.checkpoint.formats import DamagedCheckpoint, broken_keys
from mmseg_moe.checkpoint.locate import best_checkpoints
from mmseg_moe.utils import InputError, atomic_write, say, text_digest
from mmseg_moe.utils.config import dataset_configs
from mmseg_moe.utils.files import remove_partial_files

from ..process_group import on_first_rank
from ..run_state import state_of, unwrap_model, using_weights
from ..scoring import ensure_scoring, validate_without_hooks

SAVING_OPTIONS = ("save_optimizer", "save_param_scheduler", "by_epoch")
WEIGHTS_ONLY = dict.fromkeys(SAVING_OPTIONS, False)
HEADLINE_METRICS = ("mIoU", "top1", "mDice", "mFscore")


def _best_prefix(metric: str) -> str:
    return f"best_{metric}_".replace("/", "_")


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
    broken = broken_keys(state)
    if broken:
        raise InputError(f"{broken[0]} is no longer finite, so {path.name} was not saved")
    earlier = state_of(runner).resumed_meta
    data: dict = next(dataset_configs(runner.cfg, ("val", "train")), {})
    checkpoint = {
        "meta": {
            "epoch": runner.epoch + 1 if by_epoch else runner.epoch,
            "iter": runner.iter if by_epoch else runner.iter + 1,
            **state_of(runner).checkpoint_meta,
            **(meta or {}),
            "seed": runner.seed,
            "lengths": sorted({*earlier.get("lengths", ()), runner.max_iters}),
            "mask_values": data.get("mask_values"),
            "mmseg_moe_format": FORMAT_VERSION,
            "mmseg_moe_config": config_to_json(runner.cfg),
            "mmseg_moe_flags": config_to_json(runner.plan.args),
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
    save_content(checkpoint, path)


def save_content(checkpoint: dict, path: Path) -> None:
    try:
        with atomic_write(path) as stream:
            torch.save(plain_data(checkpoint), stream)
    except (InputError, RuntimeError) as error:  # torch wraps the stream's own error
        raise InputError(
            f"Could not write {path}: {error.__context__ or error}\n"
            "Earlier checkpoints are intact. Free some space, then pass --resume."
        ) from error


def _scored_with(runner: Runner) -> str:
    """A digest of all that a score depends on, other than the weights."""
    pipelines = [data.get("pipeline") for data in dataset_configs(runner.cfg, ("val",))]
    settings = [pipelines, runner.cfg.model.get("test_cfg"), runner.cfg.get("val_evaluator")]
    return text_digest(runner.val_loop.evaluator.selection.digest, settings)[:16]


def _score_meta(runner: Runner) -> dict:
    return {**runner.val_loop.evaluator.score.to_meta(), "scored_with": _scored_with(runner)}


def _rank(scores: dict[str, float], key: str) -> float:
    """A student without a score is chosen by its agreement. With NaN, the later one wins."""
    score = scores.get(key, math.nan)
    return scores.get("agreement", score) if math.isnan(score) else score


def _current_scores(runner: Runner, path: Path) -> dict[str, float]:
    """A stored checkpoint's. It is scored again if the validation has changed since."""
    try:
        meta = read_checkpoint(path).meta
    except DamagedCheckpoint:
        return {}
    if meta.get("scored_with") == _scored_with(runner):
        return meta["scores"]
    with using_weights(runner, path) as checkpoint:
        validate_without_hooks(runner)
    checkpoint.meta.update(_score_meta(runner))
    if is_main_process():
        save_content(checkpoint.content, path)
    return checkpoint.meta["scores"]


@HOOKS.register_module()
class AtomicCheckpointHook(CheckpointHook):
    """Deletes an old checkpoint only once the new one is whole. ``SafeRunner`` does the writing.

    By default it also keeps the best by validation: the later one, where two tie. It takes the
    arguments of mmengine's ``CheckpointHook``.

    Args:
        save_best: The metric to choose by. ``'auto'`` takes mIoU or its like, and ``None`` keeps no
            best.
    """

    def __init__(self, *args: Any, save_best: Any = "auto", **kwargs: Any) -> None:
        super().__init__(*args, save_best=save_best, **kwargs)

    def before_train(self, runner: Runner) -> None:
        super().before_train(runner)
        self.keep_ckpt_ids: deque = deque()
        # Checkpoints that a run was told to keep stay kept, whatever a later command says.
        plan = state_of(runner).plan
        earlier = plan.earlier if plan else None
        settings = earlier and (earlier.config.get("default_hooks") or {}).get("checkpoint")
        self._kept_until = earlier.meta.get("kept_until", 0) if earlier else 0
        if earlier and (settings or {}).get("max_keep_ckpts", -1) != self.max_keep_ckpts:
            self._kept_until = earlier.meta["epoch" if self.by_epoch else "iter"]
        if is_main_process():
            remove_partial_files(self.out_dir)
        # A resumed run asks the files, which are right whenever the run was killed.
        self._best: dict[str, float] = {}
        # Folds leave no image to choose a checkpoint by, so the last one is kept.
        loop = runner.val_loop
        self._keeps_last = loop and ensure_scoring(loop).selection.is_out_of_fold
        if earlier and runner.val_loop and not self._keeps_last:
            for path in reversed(on_first_rank(lambda: best_checkpoints(self.out_dir))):
                scores = _current_scores(runner, path)
                for key in scores:
                    if path.name.startswith(_best_prefix(key)):
                        self._best[key] = _rank(scores, key)

    def after_val(self, runner: Runner) -> None:
        if getattr(runner._train_loop, "stop_training", False):
            step = runner.epoch if self.by_epoch else runner.iter
            self._save_checkpoint_with_step(
                runner, step, dict(epoch=runner.epoch, iter=runner.iter)
            )
            say(f"Early stopping ends the run at step {runner.iter}, which is saved.")

    def _saved(self, prefix: str = "") -> dict[int, Path]:
        before, after = map(re.escape, re.split(r"\{.*\}", prefix + self.filename_tmpl))
        paths = sorted(Path(self.out_dir).iterdir())
        matches = {path: re.fullmatch(rf"{before}(\d+){after}", path.name) for path in paths}
        return {int(match[1]): path for path, match in matches.items() if match}

    def _save_checkpoint_with_step(self, runner: Runner, step: int, meta: dict) -> None:
        path = Path(self.out_dir, self.filename_tmpl.format(step))
        self.last_ckpt = str(path)
        meta = {**meta, "kept_until": self._kept_until}
        options = {key: getattr(self, key) for key in SAVING_OPTIONS}
        runner.save_checkpoint(self.out_dir, path.name, meta=meta, **options)
        if not is_main_process():
            return
        pointer = Path(runner.work_dir, "last_checkpoint")
        if not pointer.exists() or pointer.read_bytes().strip().endswith(bytes(Path(path.suffix))):
            with atomic_write(pointer) as stream:
                stream.write(bytes(path))
        saved = self._saved() if self.max_keep_ckpts > 0 else {}
        for old in sorted(n for n in saved if self._kept_until < n <= step)[: -self.max_keep_ckpts]:
            saved[old].unlink()

    def _save_best_checkpoint(self, runner: Runner, metrics: dict) -> None:
        if not (self.save_best and is_main_process()):
            return
        if "auto" in self.key_indicators:
            keys = sorted(metrics, key=lambda key: key not in HEADLINE_METRICS)
            known = (key for name in HEADLINE_METRICS for key in keys if key.endswith(name))
            headline = next(known, None)
            if headline:
                self._init_rule(["greater"], [headline])
            elif self.rules[0]:
                self._init_rule(self.rules, [next(iter(metrics))])
            else:
                return
        step = runner.epoch if self.by_epoch else runner.iter
        meta = {"epoch": runner.epoch, "iter": runner.iter, **_score_meta(runner)}
        for key in self.key_indicators:
            score = _rank(meta["scores"], key)
            is_worse = key in self._best and self.is_better_than[key](self._best[key], score)
            if is_worse and not self._keeps_last:
                continue
            self._best[key] = score
            files = self._saved(_best_prefix(key))
            name = _best_prefix(key) + self.filename_tmpl.format(step)
            runner.save_checkpoint(self.out_dir, name, meta=meta, **WEIGHTS_ONLY)
            for path in files.values():
                if path.name != name:
                    path.unlink()
