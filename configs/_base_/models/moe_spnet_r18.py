_base_ = "../segmentor.py"
model = dict(
    # At other sizes, upsampling stretches the maps against the image.
    data_preprocessor=dict(size_divisor=8, test_cfg=dict(size_divisor=8)),
    backbone=dict(
        type="ResNet",
        depth=18,
        num_stages=3,
        strides=(1, 2, 1),
        dilations=(1, 1, 2),
        out_indices=(0, 1, 2),
        frozen_stages=1,
        init_cfg=dict(type="Pretrained", checkpoint="hf://timm/resnet18.tv_in1k"),
    ),
    decode_head=dict(
        type="MoESPHead",
        in_channels=256,
        in_index=2,
        channels=64,
        dilations=(6, 12, 18, 24),
        gate="prediction",
        norm_cfg=dict(type="BN"),
        dropout_ratio=0.0,
        loss_decode=[dict(type="UpsampleCrossEntropyLoss"), dict(type="MixtureOfExpertsLoss")],
    ),
)
