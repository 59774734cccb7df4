# MoE-SPNet's head on Swin-T's last three levels. Not in the paper.
_base_ = "./mitb0_ade20k.py"
checkpoint = f"{_base_.weights}/swin/swin_tiny_patch4_window7_224_20220317-1cdeb081.pth"
model = dict(
    backbone=dict(
        _delete_=True,
        type="SwinTransformer",
        drop_path_rate=0.3,
        init_cfg=dict(type="Pretrained", checkpoint=checkpoint),
    ),
    decode_head=dict(in_channels=[192, 384, 768], channels=256),
)
