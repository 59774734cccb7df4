# The paper's head, optimiser and stages on a frozen DINOv2-S, small enough to ablate on a CPU.
_base_ = [
    "../_base_/segmentor.py",
    "../_base_/datasets/voc.py",
    "../_base_/schedules/paper.py",
    "../_base_/runtime.py",
]
model = dict(
    backbone=dict(type="DINOv2", out_indices=(11,)),
    decode_head=dict(
        type="MoESPHead",
        in_channels=384,
        channels=64,
        gate_channels=32,
        dilations=(1, 2, 4, 6),
        num_classes=21,
        loss_decode=[dict(type="UpsampleCrossEntropyLoss"), dict(type="MixtureOfExpertsLoss")],
    ),
)
optim_wrapper = dict(optimizer=dict(lr=3e-3))
train_cfg = dict(type="StoredFeatureLoop", crop=14, relight=0, max_iters=800, val_interval=800)
total_batch = None
# Nothing in the pipeline is random, so all seeds and variants share one set of stored features.
scale = dict(type="FitScale", area=336**2, multiple=28)
load, mask, pack = _base_.test_pipeline
train_pipeline = [load, mask, scale, pack]
test_pipeline = [load, scale, mask, pack]
tta_pipeline = _base_.tta_pipeline
tta_pipeline[1]["transforms"][0] = [dict(scale, ratio_range=(r, r)) for r in (0.75, 1, 1.25)]
train_dataloader = dict(batch_size=4, dataset=dict(extra_splits=[], pipeline=train_pipeline))
val_dataloader = dict(dataset=dict(pipeline=[dict(type="LoadImageFromFile"), *test_pipeline]))
test_dataloader = val_dataloader
