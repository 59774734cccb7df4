# `plus` on DINOv2-S, tuned. Not in the paper.
_base_ = [
    "../_base_/models/plus_dinov2.py",
    "../_base_/datasets/voc.py",
    "../_base_/schedules/tuned_dinov2.py",
    "../_base_/runtime.py",
]
model = dict(decode_head=dict(num_classes=21), **_base_.tuned)
