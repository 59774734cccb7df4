"""Classification networks as lists of layers, to be cut into shared and private parts."""

from collections import OrderedDict
from collections.abc import Sequence

from mmengine.model import BaseModule
from mmseg.models import ResNet
from mmseg.registry import MODELS
from torch import nn


@MODELS.register_module()
class CaffeNet(BaseModule):
    """AlexNet with pooling before normalisation, for 227² inputs.

    It takes B×3×227×227 images.

    Args:
        fc_channels: The widths of fc6 and, if there are two, fc7.
        init_cfg: As in mmengine. ``dict(type='Pretrained', checkpoint=...)`` loads weights.
    """

    def __init__(
        self, fc_channels: Sequence[int] = (4096, 4096), init_cfg: dict | None = None
    ) -> None:
        super().__init__(init_cfg)
        convs = (
            nn.Conv2d(3, 96, 11, stride=4),
            nn.Conv2d(96, 256, 5, padding=2, groups=2),
            nn.Conv2d(256, 384, 3, padding=1),
            nn.Conv2d(384, 384, 3, padding=1, groups=2),
            nn.Conv2d(384, 256, 3, padding=1, groups=2),
            *map(nn.Conv2d, (256, *fc_channels), fc_channels, (6, 1)),
        )
        self.widths = [conv.out_channels for conv in convs]
        for number, conv in enumerate(convs, 1):
            nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")
            layer = nn.Sequential(OrderedDict(conv=conv, relu=nn.ReLU(inplace=True)))
            if number in (1, 2, 5):
                layer.add_module("pool", nn.MaxPool2d(3, 2, ceil_mode=True))
            if number in (1, 2):
                layer.add_module("norm", nn.LocalResponseNorm(5))
            if number > 5:
                layer.add_module("dropout", nn.Dropout(0.5))
            self.add_module(f"conv{number}" if number <= 5 else f"fc{number}", layer)


def layers_of(network: nn.Module) -> tuple[list[nn.Module], list[int]]:
    """The network's layers and their widths. A ResNet's are its stem and its stages."""
    if isinstance(network, CaffeNet):
        return list(network.children()), network.widths
    if not isinstance(network, ResNet):
        raise ValueError(f"The backbone must be a ResNet or CaffeNet, not {type(network).__name__}")
    stem = [network.stem] if network.deep_stem else [network.conv1, network.norm1, network.relu]
    stages = [getattr(network, name) for name in network.res_layers]
    widths = [network.feat_dim >> shift for shift in reversed(range(len(stages)))]
    return [nn.Sequential(*stem, network.maxpool), *stages], [network.stem_channels, *widths]
