# MoE-SPNet's head and two stages, on a frozen DINOv2-S.
_base_ = [
    "../_base_/segmentor.py",
    "../_base_/datasets/voc.py",
    "../_base_/schedules/head.py",
    "../_base_/runtime.py",
]
model = dict(
    backbone=dict(type="DINOv2", out_indices=(5, 8, 11), drop_channels=0.1),
    decode_head=dict(
        type="MoESPHead",
        in_channels=384,
        in_index=2,
        channels=96,
        dilations=(1, 2, 4, 6),
        num_classes=21,
        loss_decode=[dict(type="UpsampleCrossEntropyLoss"), dict(type="MixtureOfExpertsLoss")],
    ),
)
optim_wrapper = dict(optimizer=dict(lr=5e-4))
param_scheduler = dict(switch_at=0.5)
custom_hooks = [dict(type="TwoStageHook")]
train_cfg = dict(type="StoredFeatureLoop", views=1270, relight=0, max_iters=2000, val_interval=2000)
default_hooks = dict(checkpoint=dict(interval=2000))

scale = dict(type="FitScale", area=420**2, multiple=28)
load, mask, pack = _base_.test_pipeline
varied = [dict(scale, ratio_range=(0.8, 1.1)), dict(type="RandomFlip", prob=0.5)]
train_pipeline = [load, mask, *varied, pack]
test_pipeline = [load, scale, mask, pack]
tta_pipeline = _base_.tta_pipeline
tta_pipeline[1]["transforms"][0] = [dict(scale, ratio_range=(r, r)) for r in (0.75, 1, 1.25)]
train_dataloader = dict(batch_size=6, dataset=dict(extra_splits=[], pipeline=train_pipeline))
val_dataloader = dict(dataset=dict(pipeline=[dict(type="LoadImageFromFile"), *test_pipeline]))
test_dataloader = val_dataloader
