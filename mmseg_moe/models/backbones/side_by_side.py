from collections.abc import Sequence

from mmengine.model import BaseModule, ModuleList
from mmseg.registry import MODELS
from torch import Tensor


@MODELS.register_module()
class SideBySide(BaseModule):
    """Several backbones on one image. It gives the first's maps, then the second's, and so on."""

    def __init__(self, backbones: Sequence[dict], init_cfg: dict | None = None) -> None:
        super().__init__(init_cfg)
        self.backbones = ModuleList(MODELS.build(backbone) for backbone in backbones)

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        return tuple(level for backbone in self.backbones for level in backbone(image))
