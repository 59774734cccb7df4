"""The papers' own backbones, which MMSeg lacks: VGG16 and CaffeNet."""

from collections import OrderedDict
from collections.abc import Sequence

from mmengine.model import BaseModule
from mmseg.models import ResNet
from mmseg.registry import MODELS, WEIGHT_INITIALIZERS
from torch import Tensor, nn

from mmseg_moe.checkpoint import read_checkpoint
from mmseg_moe.utils import InputError

STAGES = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))


@MODELS.register_module()
class VGG16(BaseModule):
    """The five stages of VGG16, each read after its pool.

    From B×3×H×W to maps of 64, 128, 256, 512 and 512 channels.

    Args:
        dilated: DeepLab's form, at stride 8: 3×3 pools, the last two at stride 1, and conv5
            dilated by 2. Otherwise FCN's form, at stride 32.
        out_indices: The stages whose maps it gives.
        init_cfg: As in mmengine. ``dict(type='Pretrained', checkpoint=...)`` loads weights.
    """

    def __init__(
        self,
        *,
        dilated: bool = False,
        out_indices: Sequence[int] = (0, 1, 2, 3, 4),
        init_cfg: dict | list[dict] | None = None,
    ) -> None:
        super().__init__(init_cfg)
        self.out_indices = out_indices
        # One numbered sequence, because that is how the ImageNet weights are keyed.
        self.features = nn.Sequential()
        in_channels = 3
        for stage, (width, depth) in enumerate(STAGES[: max(out_indices) + 1]):
            rate = 2 if dilated and stage == 4 else 1
            for _ in range(depth):
                conv = nn.Conv2d(in_channels, width, 3, padding=rate, dilation=rate)
                nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")
                self.features.extend([conv, nn.ReLU(inplace=True)])
                in_channels = width
            if dilated:
                self.features.append(nn.MaxPool2d(3, stride=2 if stage < 3 else 1, padding=1))
            else:
                self.features.append(nn.MaxPool2d(2, ceil_mode=True))

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        pooled = []
        for layer in self.features:
            x = layer(x)
            if isinstance(layer, nn.MaxPool2d):
                pooled.append(x)
        return tuple(pooled[index] for index in self.out_indices)


@WEIGHT_INITIALIZERS.register_module(name="VGGClassifier")
class VGGClassifierInit:
    """A head's ``init_cfg``: ImageNet's fc6 and fc7, evenly subsampled to the head's sizes.

    Args:
        checkpoint: VGG16's ImageNet weights, as a file or an address.
    """

    def __init__(self, checkpoint: str) -> None:
        self.checkpoint = checkpoint

    def __call__(self, head: nn.Module) -> None:
        state = read_checkpoint(self.checkpoint).state
        sources = {"fc6": "pre_logits.fc1", "fc7": "pre_logits.fc2"}
        for name, block in head.named_modules():
            source = sources.get(name.rpartition(".")[2])
            if source is None:
                continue
            if f"{source}.weight" not in state:
                raise InputError(f"{self.checkpoint} has no '{source}.weight', as timm's VGG16 has")
            weight = state[f"{source}.weight"]
            conv = block.conv
            filters, inputs, taps, _ = conv.weight.shape
            filter_step = len(weight) // filters
            input_step = weight.shape[1] // inputs
            tap_step = max(1, (weight.shape[2] - 1) // max(1, taps - 1))
            if filter_step and input_step:
                weight = weight[::filter_step, ::input_step, ::tap_step, ::tap_step]
            if weight.shape != conv.weight.shape or conv.bias is None:
                raise InputError(
                    f"VGG16's {source} does not fit {name}. The head needs 512 input channels, "
                    "a width that divides 4096, and no norm_cfg."
                )
            conv.load_state_dict({"weight": weight, "bias": state[f"{source}.bias"][::filter_step]})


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
