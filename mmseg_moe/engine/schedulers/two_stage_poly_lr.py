"""The first paper's learning rate schedule (§5.1)."""

from bisect import bisect_right
from typing import Any

from mmengine.optim.scheduler import _ParamScheduler
from mmseg.registry import PARAM_SCHEDULERS

from ..hooks.stages import Fractions, stage_starts


@PARAM_SCHEDULERS.register_module()
class TwoStagePolyLR(_ParamScheduler):
    """Polynomial decay that starts again at ``switch_at`` of the run. With 0, it runs once.

    Args:
        switch_at: One fraction, or several for more restarts.
        warmup: The fraction of each stage over which the rate rises.
        restart_factor: A later stage's peak, relative to the first's.
        power: The exponent of the decay.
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
        self.switch_at = switch_at
        self.power = power
        self.warmup = warmup
        self.restart_factor = restart_factor
        if kwargs.pop("by_epoch", True) is not False:
            raise ValueError("TwoStagePolyLR counts iterations: set by_epoch=False")
        super().__init__(optimizer, "lr", by_epoch=False, **kwargs)

    def _get_value(self) -> list[float]:
        total = self.end - self.begin
        starts = stage_starts(self.switch_at, total)
        stage = bisect_right(starts, self.last_step) - 1
        start = starts[stage]
        stop = [*starts, total][stage + 1]
        step = self.last_step - start
        length = max(stop - start, 1)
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
