# The student of `streets`. `python -m benchmarks.zoo streets-fast` has that label the photos first.
_base_ = "./streets.py"
model = _base_.model
model.backbone.backbones[1].arch = "small"
model.decode_head.update(in_channels=[64, 1536], reduce_channels=192)
train_cfg = dict(views=467, max_iters=4500, val_interval=4500)

area = 490**2
train_pipeline = [dict(s, area=area) if "area" in s else s for s in _base_.train_pipeline]
test_pipeline = [dict(s, area=area) if "area" in s else s for s in _base_.test_pipeline]
tta_pipeline = _base_.tta_pipeline
tta_pipeline[1]["transforms"][0] = [dict(s, area=area) for s in tta_pipeline[1]["transforms"][0]]

labelled = dict(_base_.train_dataloader.dataset, pipeline=train_pipeline)
model_labelled = dict(
    labelled,
    data_root="data/model_labelled",
    data_prefix=dict(img_path="images", seg_map_path="masks"),
)
train_dataloader = dict(
    dataset=dict(_delete_=True, type="ConcatDataset", datasets=[labelled, model_labelled])
)
val_dataloader = dict(dataset=dict(pipeline=[dict(type="LoadImageFromFile"), *test_pipeline]))
test_dataloader = val_dataloader
