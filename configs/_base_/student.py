# `--backbone r18-fast`, which `distill` trains: `plus` on ResNet-18 without its last stage.
_base_ = "./own_data.py"
model = dict(
    backbone=dict(num_stages=3, strides=(1, 2, 2), dilations=(1, 1, 1), out_indices=(0, 1, 2)),
    decode_head=dict(
        in_channels=[64, 128, 256],
        in_index=[0, 1, 2],
        reduce_channels=None,
        channels=64,
        logit_scale=4.0,
        dropout_ratio=0.0,
        loss_decode=[dict(type="UpsampleCrossEntropyLoss")],
    ),
)
optim_wrapper = dict(
    optimizer=dict(lr=5e-4),
    paramwise_cfg=dict(custom_keys={".score": dict(lr_mult=10)}),
)
