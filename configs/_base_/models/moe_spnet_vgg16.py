_base_ = "../segmentor.py"
model = dict(
    # At other sizes, upsampling stretches the maps against the image.
    data_preprocessor=dict(size_divisor=8, test_cfg=dict(size_divisor=8)),
    backbone=dict(
        type="VGG16",
        dilated=True,
        init_cfg=dict(type="Pretrained", checkpoint="hf://timm/vgg16.tv_in1k"),
    ),
    decode_head=dict(
        type="MoESPHead",
        in_channels=512,
        in_index=4,
        channels=1024,
        dilations=(6, 12, 18, 24),
        gate="prediction",
        dropout_ratio=0.5,
        loss_decode=[dict(type="UpsampleCrossEntropyLoss"), dict(type="MixtureOfExpertsLoss")],
        init_cfg=dict(type="VGGClassifier", checkpoint="hf://timm/vgg16.tv_in1k"),
    ),
)
