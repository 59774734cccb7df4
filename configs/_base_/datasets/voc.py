scales = [dict(type="Resize", scale_factor=factor) for factor in (0.5, 0.75, 1.0, 1.25, 1.5)]
train_pipeline = [
    dict(type="LoadSceneImage"),
    dict(type="LoadSceneMask"),
    dict(type="RandomChoice", transforms=[[scale] for scale in scales]),
    dict(type="RandomCrop", crop_size=321),
    dict(type="RandomFlip", prob=0.5),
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
    batch_size=2,  # on each of 4 ranks: the paper's 8
    sampler=dict(type="InfiniteSampler", shuffle=True),
    dataset=dict(
        type="VOCScenes",
        data_root="data/VOCdevkit/VOC2012",
        data_prefix=dict(img_path="JPEGImages", seg_map_path="SegmentationClass"),
        ann_file="ImageSets/Segmentation/train.txt",
        extra_splits=[
            dict(ann_file="ImageSets/Segmentation/aug.txt", seg_map_path="SegmentationClassAug")
        ],
        ignore_index=255,
        pipeline=train_pipeline,
    ),
)
val_dataloader = dict(
    batch_size=1,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(
        type="VOCScenes",
        data_root="data/VOCdevkit/VOC2012",
        data_prefix=dict(img_path="JPEGImages", seg_map_path="SegmentationClass"),
        ann_file="ImageSets/Segmentation/val.txt",
        ignore_index=255,
        pipeline=[dict(type="LoadImageFromFile"), *test_pipeline],  # MMSegInferencer looks for it
    ),
)
test_dataloader = val_dataloader
val_evaluator = dict(type="SceneParsingMetric")
test_evaluator = dict(type="SceneParsingMetric")
tta_model = dict(type="LeanTTAModel")
