_base_ = "../segmentor.py"
model = dict(
    # At other sizes, upsampling stretches the maps against the image.
    data_preprocessor=dict(size_divisor=32, test_cfg=dict(size_divisor=32)),
    backbone=dict(
        type="ResNet",
        depth=50,
        norm_cfg=dict(type="BN", requires_grad=False),
        norm_eval=True,
        init_cfg=dict(type="Pretrained", checkpoint="hf://timm/resnet50.tv_in1k"),
    ),
    decode_head=dict(
        type="AHFAHead",
        in_channels=[1024, 2048],
        in_index=[2, 3],
        channels=512,
        with_fc7=False,
        loss_decode=dict(type="UpsampleCrossEntropyLoss"),
    ),
)
