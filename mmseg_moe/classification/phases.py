from mmengine.runner import Runner
from mmseg.registry import HOOKS

from ..errors import InputError
from ..training.stages import StageHook
from ..training.unwrap import bare_model
from .model import PHASES


@HOOKS.register_module()
class MediatedPhaseHook(StageHook):
    """Train the mediator, then the experts, then the confidence modules."""

    NAMES, USUAL = PHASES, (0.5, 0.9)

    def before_train(self, runner: Runner) -> None:
        super().before_train(runner)
        if not self._starts[1] < self._starts[2] < runner.max_iters:
            raise InputError(f"{runner.max_iters} iterations are too few to give each phase one")

    def enter(self, runner: Runner, first_step: bool) -> None:
        if (model := bare_model(runner)).variant != "single":
            model.enter_phase(PHASES[self.stage], first_step=first_step)
