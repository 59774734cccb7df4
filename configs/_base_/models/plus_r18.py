_base_ = "../segmentor.py"
model = dict(
    # At other sizes, upsampling stretches the maps against the image.
    data_preprocessor=dict(test_cfg=dict(size_divisor=16)),
    backbone=dict(
        type="ResNet",
        depth=18,
        strides=(1, 2, 2, 1),
        dilations=(1, 1, 1, 2),
        frozen_stages=1,
        init_cfg=dict(type="Pretrained", checkpoint="hf://timm/resnet18.tv_in1k"),
    ),
    decode_head=dict(
        type="MoESPPlusHead",
        in_channels=[64, 128, 512],
        in_index=[0, 1, 3],
        reduce_channels=128,
        channels=96,
        skip_channels=64,
        dilations=(1, 3, 6),  # a 256² crop is 16² here
        norm_cfg=dict(type="BN"),
        dropout_ratio=0.05,
        loss_decode=[
            dict(type="UpsampleCrossEntropyLoss"),
            dict(type="MixtureOfExpertsLoss", loss_weight=0.1),
        ],
    ),
)
