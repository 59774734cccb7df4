"""Strict loading under mmengine's own runner."""

from pathlib import Path

from mmengine.hooks import Hook
from mmengine.runner import BaseLoop, Runner
from mmseg.registry import HOOKS

from mmseg_moe import checkpoint as weights

from ..run_state import state_of
from ..unwrap import unwrap_model


@HOOKS.register_module()
class CheckpointFitHook(Hook):
    """Under mmengine's runner, refuses the checkpoints that ``SafeRunner`` would."""

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        if state_of(runner).plan:
            return
        training = isinstance(runner._train_loop, BaseLoop)
        loop = runner._train_loop if training else runner._test_loop
        meta = (
            getattr(loop.dataloader.dataset, "metainfo", {}) if isinstance(loop, BaseLoop) else {}
        )
        state = checkpoint.get("state_dict", checkpoint)
        state = {key.removeprefix("module."): tensor for key, tensor in state.items()}
        content = {"state_dict": state, "meta": checkpoint.get("meta", {})}
        weights.fitted_state(
            unwrap_model(runner),
            weights.Checkpoint("The checkpoint", Path(), content),
            weights.START if training and not runner._resume else weights.TEST,
            runner.cfg.to_dict(),
            meta.get("classes"),
        )
