train_pipeline = [
    dict(type="LoadSceneImage"),
    dict(type="Resize", scale=(72, 72)),  # ImageNet weights do poorly at 32 pixels
    dict(type="RandomCrop", crop_size=64),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PackClassInputs"),
]
test_pipeline = [
    dict(type="LoadSceneImage"),
    dict(type="Resize", scale=(72, 72)),
    dict(type="CenterCrop", crop_size=64),
    dict(type="PackClassInputs"),
]
data = dict(type="ClassFolderDataset", data_root="data/cifar100")
train_dataloader = dict(
    batch_size=64,
    sampler=dict(type="InfiniteSampler", shuffle=True),
    # The held-out images serve to choose T.
    dataset=dict(**data, split="train", holdout=0.1, pipeline=train_pipeline),
)
val_dataloader = dict(
    batch_size=64,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(**data, split="val", pipeline=test_pipeline),
)
test_dataloader = val_dataloader
