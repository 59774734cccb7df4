"""The first paper's learning rate schedule (§5.1), and changing the length of any schedule."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

from mmengine import Config
from mmengine.optim.scheduler import _ParamScheduler
from mmseg.registry import PARAM_SCHEDULERS

from mmseg_moe.utils import InputError
from mmseg_moe.utils.config import as_list

Fractions = float | Sequence[float]


def stage_starts(switch_at: Fractions, length: int) -> list[int]:
    """The first iteration of each stage."""
    fractions = list(switch_at) if isinstance(switch_at, Sequence) else [switch_at]
    if [0, *fractions, 1] != sorted([0, *fractions, 1]):
        raise InputError(f"switch_at takes rising fractions of the run, from 0 to 1: {switch_at}")
    return [0, *(round(fraction * length) for fraction in fractions)]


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


def scale_schedule(cfg: Config, max_iters: int) -> None:
    """Stretch all that is counted in iterations. Our stages are fractions, and follow."""
    if max_iters < 1:
        raise InputError(f"--max-iters must be 1 or more, got {max_iters}")
    if "max_iters" not in (cfg.get("train_cfg") or {}):
        raise InputError("--max-iters needs a config that counts iterations, not epochs")
    ratio = max_iters / cfg.train_cfg.max_iters

    def scale(section: dict | None, *keys: str, minimum: int = 1) -> None:
        for key in keys:
            if section and (section.get(key) or 0) > 0:
                section[key] = max(minimum, round(section[key] * ratio))

    scale(cfg.train_cfg, "max_iters", "val_interval", "val_begin")
    hooks = cfg.get("default_hooks") or {}
    scale(hooks.get("checkpoint"), "interval")
    if hooks.get("logger"):
        hooks["logger"].interval = min(hooks["logger"].get("interval", 10), -(-max_iters // 10))
    for scheduler in as_list(cfg.get("param_scheduler")):
        # A warm-up of one step would stay at its starting rate for good.
        scale(scheduler, "begin", minimum=2)
        scale(scheduler, "end", minimum=scheduler.get("begin", 0) + 2)
        scale(scheduler, "T_max", "step_size", "total_steps")
        for key in {"milestones", "periods"}.intersection(scheduler):
            scheduler[key] = [max(1, round(step * ratio)) for step in scheduler[key]]
