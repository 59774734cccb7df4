# `--backbone mixture`: a frozen transformer and a ResNet-18 that learns, each under its own head.
_base_ = "./frozen_dinov2.py"
shared = dict(
    type="MoESPPlusHead",
    channels=64,
    skip_channels=64,
    logit_scale=4.0,
    norm_cfg=dict(type="BN"),
    dropout_ratio=0.0,
)
model = dict(
    backbone=dict(
        _delete_=True,
        type="SideBySide",
        scales=[None, 1],
        backbones=[
            _base_.model.backbone,
            dict(
                type="ResNet",
                depth=18,
                num_stages=3,
                strides=(1, 2, 2),
                dilations=(1, 1, 1),
                out_indices=(0, 1, 2),
                frozen_stages=1,
                init_cfg=dict(type="Pretrained", checkpoint="hf://timm/resnet18.tv_in1k"),
            ),
        ],
    ),
    decode_head=dict(
        _delete_=True,
        type="UnlikeExpertsHead",
        gate="prediction",  # on few images the ResNet trails, and would drag a plain mean down
        experts=dict(
            dinov2=dict(
                **shared,
                in_channels=[32, 1536],
                in_index=[0, 1],
                reduce_channels=128,
                dilations=(1, 2, 4),
                image_expert=False,
            ),
            resnet=dict(
                **shared,
                in_channels=[64, 128, 256],
                in_index=[2, 3, 4],
                dilations=(1, 3, 6),
                image_expert=False,
            ),
        ),
        loss_decode=[dict(type="UpsampleCrossEntropyLoss")],
    ),
)
optim_wrapper = dict(paramwise_cfg=dict(custom_keys={"backbones.1.": dict(lr_mult=0.15)}))
