from collections.abc import Sequence
from typing import Any

import torch.nn.functional as F
from mmengine.model import BaseModule, ModuleList
from mmseg.registry import MODELS
from torch import Tensor

from mmseg_moe.layers.routing import Glance

MULTIPLE = 16  # at other sizes, a ResNet's maps overhang the image


def _scaled(image: Tensor, scale: float | None) -> Tensor:
    if scale is None:
        return image
    thousandths = round(1000 * scale)
    unit = 1000 * MULTIPLE  # whole numbers stay symbolic in ONNX
    size = [(side * thousandths + unit - 1) // unit * MULTIPLE for side in image.shape[2:]]
    return F.interpolate(image, size, mode="bilinear")


@MODELS.register_module()
class SideBySide(BaseModule):
    """Several backbones on one image. It gives the first's maps, then the second's, and so on.

    It takes B×bands×H×W images.

    Args:
        scales: For each, a factor on the image's sides, which are then rounded up to multiples
            of 16; or ``None`` for the image as it is.
        backbones: The config of each.
        init_cfg: As in mmengine. ``dict(type='Pretrained', checkpoint=...)`` loads weights.
    """

    def __init__(
        self,
        backbones: Sequence[dict],
        scales: Sequence[float | None] | None = None,
        init_cfg: dict | None = None,
    ) -> None:
        super().__init__(init_cfg)
        self.scales = scales or [None] * len(backbones)
        if len(self.scales) != len(backbones) or any(s is not None and s <= 0 for s in self.scales):
            raise ValueError(f"scales needs a positive factor or None for each backbone: {scales}")
        self.backbones = ModuleList(MODELS.build(backbone) for backbone in backbones)

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        pairs = zip(self.backbones, self.scales, strict=True)
        return tuple(level for net, scale in pairs for level in net(_scaled(image, scale)))

    def glance(self, image: Tensor) -> Glance:
        """As in ``DINOv2``. The backbones that cannot look twice run once, in full."""

        def glance_of(net: Any, x: Tensor) -> Glance:
            if hasattr(net, "glance"):
                return net.glance(x)
            maps = net(x)
            return maps, lambda choose: maps

        pairs = zip(self.backbones, self.scales, strict=True)
        glances = [glance_of(net, _scaled(image, scale)) for net, scale in pairs]
        first = tuple(level for maps, _ in glances for level in maps)
        return first, lambda choose: tuple(x for _, refine in glances for x in refine(choose))
