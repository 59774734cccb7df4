"""The paper's two training stages (§5.1) within one run.

Both classes work from the iteration count alone, so a resumed run needs no saved state.
"""

from collections.abc import Sequence
from typing import Any

from mmengine.hooks import Hook
from mmengine.optim.scheduler import _ParamScheduler
from mmengine.runner import Runner
from mmseg.registry import HOOKS, PARAM_SCHEDULERS
from torch import nn

from ..layers import Gate
from ..models import MixtureOfExpertsLoss


def switch_iteration(switch_at: float, length: int) -> int:
    if not 0 <= switch_at <= 1:
        raise ValueError(f"switch_at is a fraction of the run, from 0 to 1; got {switch_at}")
    return round(switch_at * length)


@HOOKS.register_module()
class TwoStageHook(Hook):
    """Train the baseline first; from ``switch_at`` of the run on, the gates and expert terms too.

    In stage 1 the gates run, so DDP sees no unused parameter, but their gradients are dropped.
    They start out neutral, so the model is exactly the baseline until the switch.
    """

    def __init__(self, switch_at: float = 0.5) -> None:
        self.switch_at = switch_at
        self.stage = 0

    def before_train(self, runner: Runner) -> None:
        modules = list(runner.model.modules())
        self._losses = [m for m in modules if isinstance(m, MixtureOfExpertsLoss)]
        gates = nn.ModuleList(m for m in modules if isinstance(m, Gate))

        def hold_gates(*_: object) -> None:
            if self.stage == 1:
                gates.zero_grad(set_to_none=True)

        runner.optim_wrapper.optimizer.register_step_pre_hook(hold_gates)

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        stage = 1 if runner.iter < switch_iteration(self.switch_at, runner.max_iters) else 2
        if stage != self.stage:
            self.stage = stage
            for loss in self._losses:
                loss.enabled = stage == 2
            runner.logger.info(f"Training stage {stage} from iteration {runner.iter + 1}")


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
        switch_at: float | Sequence[float] = 0.5,
        power: float = 0.9,
        warmup: float = 0.0,
        restart_factor: float = 1.0,
        **kwargs: Any,
    ) -> None:
        self.switch_at = list(switch_at) if isinstance(switch_at, Sequence) else [switch_at]
        self.power = power
        self.warmup, self.restart_factor = warmup, restart_factor
        if kwargs.pop("by_epoch", True) is not False:
            raise ValueError("TwoStagePolyLR counts iterations: set by_epoch=False")
        super().__init__(optimizer, "lr", by_epoch=False, **kwargs)

    def _get_value(self) -> list[float]:
        total = self.end - self.begin
        switches = [switch_iteration(at, total) for at in self.switch_at]
        passed = [switch for switch in switches if switch <= self.last_step]
        start = max(passed, default=0)
        stop = min((switch for switch in switches if switch > self.last_step), default=total)
        step, length = self.last_step - start, max(stop - start, 1)
        factor = self.restart_factor if passed else 1.0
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
