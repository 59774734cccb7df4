"""In channels-last, a strided 1×1 convolution of few channels can crash torch on a CPU."""

from torch import nn

WIDEST_VECTOR = 16


def has_narrow_shortcut(model: nn.Module) -> bool:
    return any(
        layer.kernel_size == (1, 1) and layer.stride != (1, 1) and layer.in_channels < WIDEST_VECTOR
        for layer in model.modules()
        if isinstance(layer, nn.Conv2d)
    )
