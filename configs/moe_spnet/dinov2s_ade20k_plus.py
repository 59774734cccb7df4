# `plus` on DINOv2-S, tuned. Not in the paper.
_base_ = [
    "../_base_/models/plus_dinov2.py",
    "../_base_/datasets/ade20k.py",
    "../_base_/schedules/tuned_dinov2.py",
    "../_base_/runtime.py",
]
model = dict(decode_head=dict(num_classes=150), **_base_.tuned)
train_cfg = dict(max_iters=160000, val_interval=16000)
