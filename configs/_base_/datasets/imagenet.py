train_pipeline = [
    dict(type="LoadSceneImage"),
    dict(type="Resize", scale=(256, 256)),
    dict(type="RandomCrop", crop_size=227),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PackClassInputs"),
]
test_pipeline = [
    dict(type="LoadSceneImage"),
    dict(type="Resize", scale=(256, 256)),
    dict(type="CenterCrop", crop_size=227),
    dict(type="PackClassInputs"),
]
data = dict(type="ClassFolderDataset", data_root="data/imagenet")
train_dataloader = dict(
    batch_size=64,
    num_workers=8,
    sampler=dict(type="InfiniteSampler", shuffle=True),
    # The held-out images serve to choose T.
    dataset=dict(**data, split="train", holdout=0.01, pipeline=train_pipeline),
)
val_dataloader = dict(
    batch_size=64,
    num_workers=8,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(**data, split="val", pipeline=test_pipeline),
)
test_dataloader = val_dataloader
