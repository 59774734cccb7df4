"""Equal BatchNorm statistics on every rank."""

from mmengine.dist import broadcast
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmseg.registry import HOOKS


@HOOKS.register_module()
class SameBuffersHook(Hook):
    """Validates on every rank with the BatchNorm statistics of rank 0, which are the ones saved."""

    def before_val(self, runner: Runner) -> None:
        for buffer in runner.model.buffers():
            broadcast(buffer)
