"""A run's stages: one list, which drives the rates, the gates and a classifier's phases.

The scheduler's ``switch_at`` states it. All else works from the iteration count alone, so a
resumed run needs no saved state.
"""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

from mmengine.hooks import Hook
from mmengine.optim.scheduler import _ParamScheduler
from mmengine.runner import Runner
from mmseg.registry import HOOKS, PARAM_SCHEDULERS
from torch import nn

from ..configs import as_list
from ..errors import InputError
from ..layers.roles import Role, modules_with_role
from ..models import MixtureOfExpertsLoss

Fractions = float | Sequence[float]


def stage_starts(switch_at: Fractions, length: int) -> list[int]:
    """The first iteration of each stage."""
    fractions = list(switch_at) if isinstance(switch_at, Sequence) else [switch_at]
    if [0, *fractions, 1] != sorted([0, *fractions, 1]):
        raise InputError(f"switch_at takes rising fractions of the run, from 0 to 1: {switch_at}")
    return [0, *(round(fraction * length) for fraction in fractions)]


class StageHook(Hook):
    """Calls ``enter`` at each stage's first step, and at a resumed run's.

    Args:
        switch_at: Only to depart from the scheduler's stages.
    """

    NAMES: tuple[str, ...]
    USUAL: Fractions

    def __init__(self, switch_at: Fractions | None = None) -> None:
        self.switch_at, self.stage = switch_at, -1

    def starts(self, cfg: Any, length: int) -> list[int]:
        stated = [part.get("switch_at") for part in as_list(cfg.get("param_scheduler"))]
        options = (at for at in (self.switch_at, *stated, self.USUAL) if at is not None)
        lists = (stage_starts(at, length) for at in options)
        return next(starts for starts in lists if len(starts) == len(self.NAMES))

    def before_train(self, runner: Runner) -> None:
        self._starts, self.stage = self.starts(runner.cfg, runner.max_iters), -1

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
    They start out neutral, so the model is exactly the baseline until the switch.
    """

    NAMES, USUAL = ("baseline", "gates too"), 0.5

    def before_train(self, runner: Runner) -> None:
        super().before_train(runner)
        gates = nn.ModuleList(modules_with_role(runner.model, Role.GATE))

        def hold_gates(*_: object) -> None:
            if self.stage == 0:
                gates.zero_grad(set_to_none=True)

        runner.optim_wrapper.optimizer.register_step_pre_hook(hold_gates)

    def enter(self, runner: Runner, first_step: bool) -> None:
        for module in runner.model.modules():
            if isinstance(module, MixtureOfExpertsLoss):
                module.enabled = self.stage == 1


@PARAM_SCHEDULERS.register_module()
class TwoStagePolyLR(_ParamScheduler):
    """Polynomial decay that starts again at ``switch_at`` of the run. With 0, it runs once.

    Args:
        switch_at: One fraction, or several for more restarts.
        warmup: The fraction of each stage over which the rate rises.
        restart_factor: A later stage's peak, relative to the first's.
    """

    def __init__(
        self,
        optimizer: Any,
        *,
        switch_at: Fractions = 0.5,
        power: float = 0.9,
        warmup: float = 0.0,
        restart_factor: float = 1.0,
        **kwargs: Any,
    ) -> None:
        self.switch_at, self.power = switch_at, power
        self.warmup, self.restart_factor = warmup, restart_factor
        if kwargs.pop("by_epoch", True) is not False:
            raise ValueError("TwoStagePolyLR counts iterations: set by_epoch=False")
        super().__init__(optimizer, "lr", by_epoch=False, **kwargs)

    def _get_value(self) -> list[float]:
        total = self.end - self.begin
        starts = stage_starts(self.switch_at, total)
        stage = bisect_right(starts, self.last_step) - 1
        start, stop = starts[stage], [*starts, total][stage + 1]
        step, length = self.last_step - start, max(stop - start, 1)
        factor = self.restart_factor if start else 1.0
        factor *= max(0, 1 - step / length) ** self.power
        factor *= min(1, (step + 1) / max(self.warmup * length, 1))
        return [base * factor for base in self.base_values]

    def load_state_dict(self, state_dict: dict) -> None:
        """Take the position only, so that a run can be resumed with another length."""
        self._global_step = state_dict["_global_step"]
        self.last_step = self._global_step - self.begin
        self._last_value = self._get_value()
        for group, rate in zip(self.optimizer.param_groups, self._last_value, strict=True):
            group["lr"] = rate
