_base_ = "../segmentor.py"
model = dict(
    # At other sizes, upsampling stretches the maps against the image.
    data_preprocessor=dict(size_divisor=32, test_cfg=dict(size_divisor=32)),
    backbone=dict(
        type="VGG16",
        init_cfg=dict(type="Pretrained", checkpoint="hf://timm/vgg16.tv_in1k"),
    ),
    decode_head=dict(
        type="AHFAHead",
        in_channels=[256, 512, 512],
        in_index=[2, 3, 4],
        channels=4096,
        dropout_ratio=0.5,
        loss_decode=dict(type="UpsampleCrossEntropyLoss"),
        init_cfg=dict(type="VGGClassifier", checkpoint="hf://timm/vgg16.tv_in1k"),
    ),
)
