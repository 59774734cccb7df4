"""torch refuses to train BatchNorm on one value a channel, as a single small tile may give it."""

from mmengine.dist import get_world_size
from torch import Tensor, nn


def _skip_lone_value(module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    if module.training and inputs[0].numel() == inputs[0].shape[1]:
        module.training = False  # the loop calls `train()` again before each step


def tolerate_lone_values(model: nn.Module) -> None:
    """Such a batch is normalised by the running statistics."""
    for module in model.modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            # Across processes, SyncBN has more values than this one sees.
            shared = isinstance(module, nn.SyncBatchNorm) and get_world_size() > 1
            if not shared:
                module.register_forward_pre_hook(_skip_lone_value)
