"""A run's stages: one list, which drives the rates, the gates and a classifier's phases.

The scheduler's ``switch_at`` states it. All else works from the iteration count alone, so a
resumed run needs no saved state.
"""

from bisect import bisect_right
from pathlib import Path
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmseg.registry import HOOKS
from torch import nn

from mmseg_moe.checkpoint import Checkpoint, read_checkpoint, run_checkpoints
from mmseg_moe.checkpoint.stored_config import stored_config
from mmseg_moe.layers import MixtureOfExperts
from mmseg_moe.layers.roles import Role, modules_with_role
from mmseg_moe.models import MixtureOfExpertsLoss
from mmseg_moe.models.classifiers.mediated_classifier import PHASES
from mmseg_moe.models.losses import LoadBalancingLoss
from mmseg_moe.utils import InputError
from mmseg_moe.utils.config import as_list

from ..run_state import state_of, unwrap_model
from ..schedules import Fractions, stage_starts
from .checkpoint import WEIGHTS_ONLY

END_OF_STAGE_ONE = "end_of_stage_1.pth"


class StageHook(Hook):
    """Calls ``enter`` at each stage's first step, and at a resumed run's.

    Args:
        switch_at: Only to depart from the scheduler's stages.
    """

    NAMES: tuple[str, ...]
    USUAL: Fractions

    def __init__(self, switch_at: Fractions | None = None) -> None:
        self.switch_at = switch_at
        self.stage = -1

    def starts(self, cfg: Any, length: int) -> list[int]:
        stated = [part.get("switch_at") for part in as_list(cfg.get("param_scheduler"))]
        options = (at for at in (self.switch_at, *stated, self.USUAL) if at is not None)
        lists = (stage_starts(at, length) for at in options)
        return next(starts for starts in lists if len(starts) == len(self.NAMES))

    def before_train(self, runner: Runner) -> None:
        self._starts = self.starts(runner.cfg, runner.max_iters)
        self.stage = -1

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        stage = bisect_right(self._starts, runner.iter) - 1
        if stage != self.stage:
            self.stage = stage
            self.enter(runner, first_step=runner.iter == self._starts[stage])
            runner.logger.info(f"Training the {self.NAMES[stage]} from iteration {runner.iter + 1}")

    def enter(self, runner: Runner, first_step: bool) -> None:
        raise NotImplementedError


@HOOKS.register_module()
class TwoStageHook(StageHook):
    """§5.1: train the baseline first, and then the gates and expert terms too.

    In stage 1 the gates run, so DDP sees no unused parameter, but their gradients are dropped.
    They weigh all alike, so the model is exactly the baseline until the switch. Under
    ``SafeRunner``, those weights are kept in ``end_of_stage_1.pth``, for ``--stage-two-from``.

    Args:
        switch_at: The fraction of the run that is stage 1. By default, the scheduler's.
    """

    NAMES = ("baseline", "gates too")
    USUAL = 0.5

    def before_train(self, runner: Runner) -> None:
        super().before_train(runner)
        gates = nn.ModuleList(modules_with_role(runner.model, Role.GATE))

        def hold_gates(*_: object) -> None:
            if self.stage == 0:
                gates.zero_grad(set_to_none=True)

        runner.optim_wrapper.optimizer.register_step_pre_hook(hold_gates)

    def after_train_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        ends_stage_one = runner.iter + 1 == self._starts[1] < runner.max_iters
        if ends_stage_one and state_of(runner).plan and runner.cfg.default_hooks.checkpoint:
            runner.save_checkpoint(runner.work_dir, END_OF_STAGE_ONE, **WEIGHTS_ONLY)

    def enter(self, runner: Runner, first_step: bool) -> None:
        for module in runner.model.modules():
            if isinstance(module, MixtureOfExpertsLoss | LoadBalancingLoss):
                module.enabled = self.stage == 1
            elif isinstance(module, MixtureOfExperts):
                module.is_in_stage_one = self.stage == 0


def first_step_of_stage_two(cfg: Any) -> int | None:
    """``None`` for a config without a ``TwoStageHook``."""
    for hook in as_list(cfg.get("custom_hooks")):
        if hook["type"] == "TwoStageHook":
            return TwoStageHook(hook.get("switch_at")).starts(cfg, cfg["train_cfg"]["max_iters"])[1]
    return None


def read_end_of_stage_one(source: str) -> Checkpoint:
    """A work directory stands for its weights at the end of stage 1, and not for its best."""
    saved = run_checkpoints(source)
    if not saved:
        return read_checkpoint(source)
    if Path(source, END_OF_STAGE_ONE).exists():
        return read_checkpoint(Path(source, END_OF_STAGE_ONE))
    switch = first_step_of_stage_two(stored_config(read_checkpoint(saved[0])))
    path = Path(source, f"iter_{switch}.pth")
    if switch and not path.exists():
        raise InputError(
            f"{source} has no checkpoint of step {switch}, where its stage 1 ends. To start from "
            "other weights, name their file."
        )
    return read_checkpoint(path if switch else source)


@HOOKS.register_module()
class MediatedPhaseHook(StageHook):
    """Train the mediator, then the experts, then the confidence modules."""

    NAMES = PHASES
    USUAL = (0.5, 0.9)

    def before_train(self, runner: Runner) -> None:
        super().before_train(runner)
        if not self._starts[1] < self._starts[2] < runner.max_iters:
            raise InputError(f"{runner.max_iters} iterations are too few to give each phase one")

    def enter(self, runner: Runner, first_step: bool) -> None:
        model = unwrap_model(runner)
        if model.variant != "single":
            model.enter_phase(PHASES[self.stage], first_step=first_step)
