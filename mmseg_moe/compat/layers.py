"""Layers that torch gets wrong or refuses in some cases, and how they are kept out of those."""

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


def _contiguous_on_cpu(module: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple(x.contiguous() if x.device.type == "cpu" else x for x in inputs)


def protect_dilated_depthwise(model: nn.Module) -> None:
    for module in model.modules():
        if isinstance(module, nn.Conv2d) and module.groups > 1 and max(module.dilation) > 1:
            # `contiguous()` would keep the channels-last strides of a one-channel filter.
            module.weight.data = module.weight.data.flatten().view(module.weight.shape)
            module.register_forward_pre_hook(_contiguous_on_cpu)


WIDEST_VECTOR = 16


def has_narrow_shortcut(model: nn.Module) -> bool:
    layers = [m for m in model.modules() if isinstance(m, nn.Conv2d) and m.kernel_size == (1, 1)]
    return any(layer.stride != (1, 1) and layer.in_channels < WIDEST_VECTOR for layer in layers)
