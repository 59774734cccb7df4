_base_ = [
    "../_base_/models/plus_dinov2b_edges.py",
    "../_base_/datasets/camvid.py",
    "../_base_/schedules/head.py",
    "../_base_/runtime.py",
]
class_weight = [round(weight**0.4, 2) for weight in _base_.class_weight]
model = dict(
    router=dict(type="UncertaintyRouter", share=0.5),
    decode_head=dict(
        num_classes=11,
        reduce_channels=256,
        loss_decode=[dict(type="UpsampleCrossEntropyLoss", class_weight=class_weight)],
    ),
)
train_cfg = dict(
    type="StoredFeatureLoop", views=367, on_object=0.3, max_iters=7000, val_interval=7000
)
scale = dict(type="FitScale", area=431500, multiple=28)
load, mask, pack = _base_.test_pipeline
train_pipeline = [
    load,
    mask,
    dict(scale, ratio_range=(0.85, 1.1)),
    dict(type="RandomFlip", prob=0.5),
    dict(type="Relight"),
    pack,
]
test_pipeline = [load, scale, mask, pack]
tta_pipeline = _base_.tta_pipeline
tta_pipeline[1]["transforms"][0] = [dict(scale, ratio_range=(r, r)) for r in (0.75, 1, 1.25)]
train_dataloader = dict(batch_size=6, dataset=dict(pipeline=train_pipeline))
val_dataloader = dict(dataset=dict(pipeline=[dict(type="LoadImageFromFile"), *test_pipeline]))
test_dataloader = val_dataloader
