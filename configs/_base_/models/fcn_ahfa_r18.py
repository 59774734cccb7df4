_base_ = "../segmentor.py"
model = dict(
    # At other sizes, upsampling stretches the maps against the image.
    data_preprocessor=dict(test_cfg=dict(size_divisor=16)),
    backbone=dict(
        type="ResNet",
        depth=18,
        num_stages=3,
        strides=(1, 2, 2),
        dilations=(1, 1, 1),
        out_indices=(0, 1, 2),
        frozen_stages=1,
        init_cfg=dict(type="Pretrained", checkpoint="hf://timm/resnet18.tv_in1k"),
    ),
    decode_head=dict(
        type="AHFAHead",
        in_channels=[64, 128, 256],
        in_index=[0, 1, 2],
        channels=64,
        with_fc7=False,
        norm_cfg=dict(type="BN"),
        dropout_ratio=0.0,
        loss_decode=dict(type="UpsampleCrossEntropyLoss"),
    ),
)
