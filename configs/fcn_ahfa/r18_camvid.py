_base_ = [
    "../_base_/models/fcn_ahfa_r18.py",
    "../_base_/datasets/camvid.py",
    "../_base_/schedules/cpu.py",
    "../_base_/runtime.py",
]
model = dict(
    decode_head=dict(
        num_classes=11,
        loss_decode=dict(type="UpsampleCrossEntropyLoss", class_weight=_base_.class_weight),
    )
)
default_hooks = dict(checkpoint=dict(interval=200))
# CamVid's frames are this size already. Other images are brought to it.
resize = dict(type="Resize", scale=(480, 360), keep_ratio=True)
train_pipeline = [*_base_.train_pipeline[:2], resize, *_base_.train_pipeline[2:]]
test_pipeline = [_base_.test_pipeline[0], resize, *_base_.test_pipeline[1:]]
tta_pipeline = [_base_.tta_pipeline[0], resize, *_base_.tta_pipeline[1:]]
train_dataloader = dict(dataset=dict(pipeline=train_pipeline))
val_dataloader = dict(dataset=dict(pipeline=[dict(type="LoadImageFromFile"), *test_pipeline]))
test_dataloader = val_dataloader
