from collections.abc import Sequence
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmseg.registry import HOOKS

from ..errors import InputError
from ..models.mediated_classifier import PHASES
from .stages import switch_iteration
from .unwrap import bare_model


@HOOKS.register_module()
class MediatedPhaseHook(Hook):
    """Train the mediator, then the experts, then the confidence modules.

    Args:
        switch_at: The fractions of the run at which the second and third phases start.
    """

    def __init__(self, switch_at: Sequence[float] = (0.5, 0.9)) -> None:
        self.switch_at = switch_at

    def before_train(self, runner: Runner) -> None:
        self._starts = [0, *(switch_iteration(at, runner.max_iters) for at in self.switch_at)]
        if not self._starts[1] < self._starts[2] < runner.max_iters:
            raise InputError(f"{runner.max_iters} iterations are too few to give each phase one")
        self._phase: int | None = None

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        model = bare_model(runner)
        phase = sum(runner.iter >= start for start in self._starts[1:])
        if phase != self._phase and model.variant != "single":
            self._phase = phase
            model.enter_phase(PHASES[phase], first_step=runner.iter == self._starts[phase])
            runner.logger.info(f"Training the {PHASES[phase]} from iteration {runner.iter + 1}")
