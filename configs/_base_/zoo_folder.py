# What the zoo's models of labelled folders share. Each adds its classes and its length.
_base_ = [
    "./models/plus_dinov2b_edges.py",
    "./datasets/folders.py",
    "./schedules/head.py",
    "./runtime.py",
]
train_cfg = dict(type="StoredFeatureLoop", on_object=0.2)
scale = dict(type="FitScale", area=392**2, multiple=28)
load, mask, pack = _base_.test_pipeline
varied = [dict(scale, ratio_range=(0.85, 1.2)), dict(type="RandomFlip", prob=0.5)]
train_pipeline = [load, mask, *varied, dict(type="Relight"), pack]
test_pipeline = [load, scale, mask, pack]
tta_pipeline = _base_.tta_pipeline
tta_pipeline[1]["transforms"][0] = [dict(scale, ratio_range=(r, r)) for r in (0.75, 1, 1.25)]
train_dataloader = dict(
    batch_size=6, dataset=dict(type="LabelledFolder", split="train", pipeline=train_pipeline)
)
scoring_pipeline = [dict(type="LoadImageFromFile"), *test_pipeline]
val_dataloader = dict(dataset=dict(type="LabelledFolder", split="val", pipeline=scoring_pipeline))
test_dataloader = val_dataloader
