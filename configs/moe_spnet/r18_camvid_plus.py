# The zoo's main model: the mixture under an AHFA decoder, on the whole of ResNet-18, in one stage.
_base_ = [
    "../_base_/models/plus_r18.py",
    "../_base_/datasets/camvid.py",
    "../_base_/schedules/cpu.py",
    "../_base_/runtime.py",
]
# A longer run needs less help with rare classes, and full weights make it draw them too wide.
class_weight = [round(weight**0.2, 2) for weight in _base_.class_weight]
model = dict(
    decode_head=dict(
        num_classes=11,
        loss_decode=[
            dict(type="UpsampleCrossEntropyLoss", class_weight=class_weight),
            dict(type="MixtureOfExpertsLoss", class_weight=class_weight, loss_weight=0.1),
        ],
    )
)
custom_hooks = []
optim_wrapper = dict(optimizer=dict(lr=3e-4))
param_scheduler = dict(switch_at=0.0, restart_factor=1.0)
train_cfg = dict(max_iters=5200, val_interval=5200)
default_hooks = dict(checkpoint=dict(interval=200))
# Frames are enlarged by half: many poles and people are narrower than the stride.
resize = dict(type="Resize", scale=(720, 540), keep_ratio=True)
train_dataloader = dict(
    dataset=dict(
        pipeline=[
            dict(type="LoadSceneImage"),
            dict(type="LoadSceneMask"),
            dict(type="RandomResize", scale=(720, 540), ratio_range=(0.6, 1.35), keep_ratio=True),
            dict(type="RandomCrop", crop_size=288, cat_max_ratio=0.75),
            dict(type="RandomFlip", prob=0.5),
            dict(type="PhotoMetricDistortion"),
            dict(type="PackSegInputs"),
        ]
    )
)
test_pipeline = [_base_.test_pipeline[0], resize, *_base_.test_pipeline[1:]]
val_dataloader = dict(dataset=dict(pipeline=[dict(type="LoadImageFromFile"), *test_pipeline]))
test_dataloader = val_dataloader
tta_pipeline = _base_.tta_pipeline
tta_pipeline[1]["transforms"][0] = [
    dict(resize, scale=(int(720 * ratio), int(540 * ratio))) for ratio in (0.5, 0.75, 1, 1.25, 1.5)
]
