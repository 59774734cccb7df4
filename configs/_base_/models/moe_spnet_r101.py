_base_ = "../segmentor.py"
model = dict(
    # At other sizes, upsampling stretches the maps against the image.
    data_preprocessor=dict(size_divisor=8, test_cfg=dict(size_divisor=8)),
    backbone=dict(
        type="ResNet",
        depth=101,
        strides=(1, 2, 1, 1),
        dilations=(1, 1, 2, 4),
        norm_cfg=dict(type="BN", requires_grad=False),
        norm_eval=True,
        init_cfg=dict(type="Pretrained", checkpoint="hf://timm/resnet101.tv_in1k"),
    ),
    decode_head=dict(
        type="MoESPHead",
        in_channels=2048,
        in_index=3,
        channels=256,
        dilations=(6, 12, 18, 24),
        gate="prediction",
        loss_decode=[dict(type="UpsampleCrossEntropyLoss"), dict(type="MixtureOfExpertsLoss")],
    ),
)
