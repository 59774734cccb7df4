_base_ = "../segmentor.py"
model = dict(
    data_preprocessor=dict(test_cfg=dict(size_divisor=28)),  # both strides, 4 and 14
    backbone=dict(type="DINOv2", detail_channels=32, drop_channels=0.2),
    decode_head=dict(
        type="MoESPPlusHead",
        in_channels=[32, 1536],
        in_index=[0, 1],
        reduce_channels=192,
        channels=96,
        skip_channels=64,
        dilations=(1, 2, 4),
        image_expert=False,  # every patch has seen the whole image already
        logit_scale=4.0,
        norm_cfg=dict(type="BN"),
        dropout_ratio=0.0,
        loss_decode=[dict(type="UpsampleCrossEntropyLoss")],
    ),
)
