from mmengine.runner import Runner
from mmseg.registry import HOOKS

from mmseg_moe.models.classifiers.mediated_classifier import PHASES
from mmseg_moe.utils.errors import InputError

from ..unwrap import unwrap_model
from .stages import StageHook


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
        if (model).variant != "single":
            model.enter_phase(PHASES[self.stage], first_step=first_step)
