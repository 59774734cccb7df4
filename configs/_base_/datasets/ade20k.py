scales = [dict(type="Resize", scale_factor=factor) for factor in (0.5, 0.75, 1.0, 1.25, 1.5)]
train_pipeline = [
    dict(type="LoadSceneImage"),
    dict(type="LoadSceneMask"),
    dict(type="Resize", scale=(2048, 512), keep_ratio=True),
    dict(type="RandomChoice", transforms=[[scale] for scale in scales]),
    dict(type="RandomCrop", crop_size=512),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PackSegInputs"),
]
test_pipeline = [
    dict(type="LoadSceneImage"),
    dict(type="Resize", scale=(2048, 512), keep_ratio=True),
    dict(type="LoadSceneMask"),
    dict(type="PackSegInputs"),
]
tta_pipeline = [
    dict(type="LoadSceneImage"),
    dict(type="Resize", scale=(2048, 512), keep_ratio=True),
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
    batch_size=2,  # on each of 4 ranks: the paper's 8
    sampler=dict(type="InfiniteSampler", shuffle=True),
    dataset=dict(
        type="ADE20KScenes",
        data_root="data/ade/ADEChallengeData2016",
        data_prefix=dict(img_path="images/training", seg_map_path="annotations/training"),
        reduce_zero_label=True,
        pipeline=train_pipeline,
    ),
)
val_dataloader = dict(
    batch_size=1,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(
        type="ADE20KScenes",
        data_root="data/ade/ADEChallengeData2016",
        data_prefix=dict(img_path="images/validation", seg_map_path="annotations/validation"),
        reduce_zero_label=True,
        pipeline=[dict(type="LoadImageFromFile"), *test_pipeline],  # MMSegInferencer looks for it
    ),
)
test_dataloader = val_dataloader
val_evaluator = dict(type="SceneParsingMetric")
test_evaluator = dict(type="SceneParsingMetric")
tta_model = dict(type="LeanTTAModel")
