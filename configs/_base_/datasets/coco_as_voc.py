# COCO-Stuff's PNG maps are read as VOC's classes, unconverted.
_base_ = "./voc.py"
# A pixel holds COCO's category id less one, or 255 where it is unlabelled.
in_voc = {
    0: "person",
    1: "bicycle",
    2: "car",
    3: "motorbike",
    4: "aeroplane",
    5: "bus",
    6: "train",
    8: "boat",
    15: "bird",
    16: "cat",
    17: "dog",
    18: "horse",
    19: "sheep",
    20: "cow",
    43: "bottle",
    61: "chair",
    62: "sofa",
    63: "pottedplant",
    66: "diningtable",
    71: "tvmonitor",
}
mask_values = [(255, None)]
for value in range(182):
    mask_values.append((value, in_voc.get(value, "background")))
del in_voc, value

data = dict(
    type="COCOScenes",
    data_root="data/coco_stuff164k",
    ann_file="",
    extra_splits=[],
    mask_values=mask_values,
)
train_dataloader = dict(
    dataset=dict(
        **data, data_prefix=dict(img_path="images/train2017", seg_map_path="annotations/train2017")
    )
)
val_dataloader = dict(
    dataset=dict(
        **data, data_prefix=dict(img_path="images/val2017", seg_map_path="annotations/val2017")
    )
)
test_dataloader = val_dataloader
