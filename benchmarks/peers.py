"""What a user would pick instead: MMSeg's heads, with our plan, our loss and our arithmetic."""

from dataclasses import replace

from mmseg_moe.autoconfig.model_specs import DINOV2, SPECS, ModelSpec

COMMON = {"_delete_": True, "norm_cfg": {"type": "BN"}}
ON_DINOV2 = {"detail_channels": None}
# DeepLabV3+ has the widths of MMSeg's ResNet-18 configs, and no auxiliary head. It runs at stride
# 16, not 8, and the other two are narrower than MMSeg's 512: else they take few steps in minutes.
DEEPLAB = {
    "backbone": {"strides": (1, 2, 2, 1), "dilations": (1, 1, 1, 2), "contract_dilation": True},
    "decode_head": {
        **COMMON, "type": "DepthwiseSeparableASPPHead", "in_channels": 512, "in_index": 3,
        "channels": 128, "dilations": (1, 6, 12, 18), "c1_in_channels": 64, "c1_channels": 12,
    },
}  # fmt: skip
FCN = {
    "backbone": {**ON_DINOV2, "join_blocks": True},
    "decode_head": {
        **COMMON, "type": "FCNHead", "in_channels": 1536, "in_index": 0, "channels": 256,
        "concat_input": False,
    },
}  # fmt: skip
UPERNET = {
    "backbone": ON_DINOV2,
    "neck": {"type": "Feature2Pyramid", "embed_dim": 384, "norm_cfg": {"type": "BN"}},
    "decode_head": {
        **COMMON, "type": "UPerHead", "in_channels": [384] * 4, "in_index": [0, 1, 2, 3],
        "channels": 128,
    },
}  # fmt: skip

# Each with the learning rate that its search starts from.
PEERS: dict[str, tuple[ModelSpec, float]] = {
    "DeepLabV3+, ResNet-18": (replace(SPECS["r18"], model=DEEPLAB), 6e-4),
    "FCN, DINOv2": (replace(DINOV2, model=FCN), 2e-3),
    "UPerNet, DINOv2": (replace(DINOV2, model=UPERNET), 6e-3),
}
