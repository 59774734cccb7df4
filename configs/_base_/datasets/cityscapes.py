# Crops and scales as in MMSeg's own configs. The masks are read as they are published.
_base_ = "./folders.py"
scored_ids = {
    7: "road",
    8: "sidewalk",
    11: "building",
    12: "wall",
    13: "fence",
    17: "pole",
    19: "traffic light",
    20: "traffic sign",
    21: "vegetation",
    22: "terrain",
    23: "sky",
    24: "person",
    25: "rider",
    26: "car",
    27: "truck",
    28: "bus",
    31: "train",
    32: "motorcycle",
    33: "bicycle",
}
mask_values = list(zip(range(34), map(scored_ids.get, range(34)), strict=True))
del scored_ids

train_pipeline = [
    dict(type="LoadSceneImage"),
    dict(type="LoadSceneMask"),
    dict(type="RandomResize", scale=(2048, 1024), ratio_range=(0.5, 2.0), keep_ratio=True),
    dict(type="RandomCrop", crop_size=(512, 1024), cat_max_ratio=0.75),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PhotoMetricDistortion"),
    dict(type="PackSegInputs"),
]
data = dict(
    type="CityscapesScenes",
    data_root="data/cityscapes",
    img_suffix="_leftImg8bit.png",
    seg_map_suffix="_gtFine_labelIds.png",
    mask_values=mask_values,
)
train_dataloader = dict(
    batch_size=2,  # on each of 4 ranks
    dataset=dict(
        **data,
        data_prefix=dict(img_path="leftImg8bit/train", seg_map_path="gtFine/train"),
        pipeline=train_pipeline,
    ),
)
val_dataloader = dict(
    num_workers=2,
    dataset=dict(**data, data_prefix=dict(img_path="leftImg8bit/val", seg_map_path="gtFine/val")),
)
test_dataloader = val_dataloader
