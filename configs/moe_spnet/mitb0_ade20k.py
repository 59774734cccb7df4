# MoE-SPNet's head on MiT-B0's last three levels, at SegFormer's rates. Not in the paper.
_base_ = [
    "../_base_/segmentor.py",
    "../_base_/datasets/ade20k.py",
    "../_base_/schedules/paper.py",
    "../_base_/runtime.py",
]
weights = "https://download.openmmlab.com/mmsegmentation/v0.5/pretrain"
model = dict(
    data_preprocessor=dict(size_divisor=32, test_cfg=dict(size_divisor=32)),
    backbone=dict(
        type="MixVisionTransformer",
        embed_dims=32,
        num_layers=[2, 2, 2, 2],
        num_heads=[1, 2, 5, 8],
        drop_path_rate=0.1,
        init_cfg=dict(
            type="Pretrained", checkpoint=f"{weights}/segformer/mit_b0_20220624-7e0fe6dd.pth"
        ),
    ),
    decode_head=dict(
        type="MoESPHead",
        in_channels=[64, 160, 256],
        in_index=[1, 2, 3],
        input_transform="resize_concat",
        reduce_channels=256,
        channels=128,
        num_classes=150,
    ),
)
optim_wrapper = dict(
    optimizer=dict(_delete_=True, type="AdamW", lr=6e-5, weight_decay=0.01),
    paramwise_cfg=dict(_delete_=True, norm_decay_mult=0, custom_keys=dict(head=dict(lr_mult=10))),
)
param_scheduler = dict(warmup=0.01)
train_cfg = dict(max_iters=160000, val_interval=16000)
