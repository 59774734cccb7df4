scales = [dict(type="Resize", scale_factor=factor) for factor in (0.5, 0.75, 1.0, 1.25, 1.5)]
train_pipeline = [
    dict(type="LoadSceneImage"),
    dict(type="LoadSceneMask"),
    dict(type="RandomChoice", transforms=[[scale] for scale in scales]),
    dict(type="RandomCrop", crop_size=256),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PhotoMetricDistortion"),
    dict(type="PackSegInputs"),
]
test_pipeline = [
    dict(type="LoadSceneImage"),
    dict(type="LoadSceneMask"),
    dict(type="PackSegInputs"),
]
tta_pipeline = [
    dict(type="LoadSceneImage"),
    dict(
        type="TestTimeAug",
        transforms=[
            scales,
            [dict(type="RandomFlip", prob=0.0), dict(type="RandomFlip", prob=1.0)],
            [dict(type="LoadSceneMask")],
            [dict(type="PackSegInputs")],
        ],
    ),
]
train_dataloader = dict(
    batch_size=4,
    sampler=dict(type="InfiniteSampler", shuffle=True),
    dataset=dict(
        type="SceneDataset",
        data_prefix=dict(img_path="images/train", seg_map_path="masks/train"),
        pipeline=train_pipeline,
    ),
)
val_dataloader = dict(
    batch_size=1,
    num_workers=0,  # each worker would hold whole images, which may be very large
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(
        type="SceneDataset",
        data_prefix=dict(img_path="images/val", seg_map_path="masks/val"),
        pipeline=[dict(type="LoadImageFromFile"), *test_pipeline],  # MMSegInferencer looks for it
    ),
)
test_dataloader = val_dataloader
val_evaluator = dict(type="SceneParsingMetric")
test_evaluator = dict(type="SceneParsingMetric")
tta_model = dict(type="LeanTTAModel")
