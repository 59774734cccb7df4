# `plus` on a frozen DINOv2-B, on VOC's own training split.
_base_ = [
    "../_base_/models/plus_dinov2.py",
    "../_base_/datasets/voc.py",
    "../_base_/schedules/head.py",
    "../_base_/runtime.py",
]
model = dict(
    router=dict(type="UncertaintyRouter", share=0.35),
    backbone=dict(arch="base"),
    decode_head=dict(in_channels=[32, 3072], num_classes=21),
)
train_cfg = dict(max_iters=3000, val_interval=3000)
default_hooks = dict(checkpoint=dict(interval=3000))
scale = dict(type="FitScale", area=518**2, multiple=28)
load, mask, pack = _base_.test_pipeline
varied = [dict(scale, ratio_range=(0.6, 1.3), window=448), dict(type="RandomFlip", prob=0.5)]
train_pipeline = [load, mask, *varied, dict(type="Relight"), pack]
test_pipeline = [load, scale, mask, pack]
tta_pipeline = _base_.tta_pipeline
tta_pipeline[1]["transforms"][0] = [dict(scale, ratio_range=(r, r)) for r in (0.75, 1, 1.25)]
train_dataloader = dict(batch_size=8, dataset=dict(extra_splits=[], pipeline=train_pipeline))
val_dataloader = dict(dataset=dict(pipeline=[dict(type="LoadImageFromFile"), *test_pipeline]))
test_dataloader = val_dataloader
