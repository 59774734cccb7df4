"""torch 2.13 gets the weight gradient of a dilated depthwise convolution wrong on the CPU in
bf16 with channels-last. Such layers are kept contiguous."""

from torch import Tensor, nn


def _contiguous_on_cpu(module: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple(x.contiguous() if x.device.type == "cpu" else x for x in inputs)


def protect_dilated_depthwise(model: nn.Module) -> None:
    for module in model.modules():
        if isinstance(module, nn.Conv2d) and module.groups > 1 and max(module.dilation) > 1:
            # `contiguous()` would keep the channels-last strides of a one-channel filter.
            module.weight.data = module.weight.data.flatten().view(module.weight.shape)
            module.register_forward_pre_hook(_contiguous_on_cpu)
