# `plus` on two frozen backbones: DINOv2-B names things, and ResNet-18's first stage finds edges.
_base_ = "./plus_dinov2.py"
model = dict(
    backbone=dict(
        _delete_=True,
        type="SideBySide",
        backbones=[
            dict(
                type="ResNet",
                depth=18,
                num_stages=1,
                strides=(1,),
                dilations=(1,),
                out_indices=(0,),
                frozen_stages=1,
                init_cfg=dict(type="Pretrained", checkpoint="hf://timm/resnet18.tv_in1k"),
            ),
            dict(type="DINOv2", arch="base", join_blocks=True, drop_channels=0.2),
        ],
    ),
    decode_head=dict(in_channels=[64, 3072]),
)
