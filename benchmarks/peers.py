"""What a user would pick instead: MMSeg's heads, with our plan, our loss and our arithmetic."""

from dataclasses import replace

from mmseg_moe.autoconfig.model_specs import DINOV2, SPECS, ModelSpec
from mmseg_moe.models.backbones.dinov2 import ARCHS

DEEPLAB = "DeepLabV3+ on ResNet-18"
LINEAR = "A linear layer on DINOv2"
# Like ours, each has one learning rate for all data: the best of three, in short runs.
RATES = {DEEPLAB: 6e-4, LINEAR: 3e-3}


def peer_spec(name: str, arch: str) -> ModelSpec:
    """``arch`` is the DINOv2 that our own plan chose."""
    if name == LINEAR:
        width = 4 * ARCHS[arch]["width"]
        backbone: dict = dict(arch=arch, detail_channels=None, join_blocks=True)
        head: dict = dict(type="FCNHead", in_channels=width, in_index=0, channels=width)
        head.update(_delete_=True, num_convs=0, concat_input=False)
        return replace(DINOV2, model=dict(backbone=backbone, decode_head=head))
    # The widths are those of MMSeg's ResNet-18 configs. At stride 8 it would take few steps.
    backbone = dict(strides=(1, 2, 2, 1), dilations=(1, 1, 1, 2), contract_dilation=True)
    head = dict(type="DepthwiseSeparableASPPHead", in_channels=512, in_index=3, channels=128)
    head.update(dilations=(1, 6, 12, 18), c1_in_channels=64, c1_channels=12)
    head.update(_delete_=True, norm_cfg=dict(type="BN"))
    return replace(SPECS["r18"], model=dict(backbone=backbone, decode_head=head))
