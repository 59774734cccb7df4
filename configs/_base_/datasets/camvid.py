_base_ = "./folders.py"
data = dict(type="CamVidScenes", data_root="data/CamVid", ignore_index=11)
train_dataloader = dict(
    dataset=dict(**data, data_prefix=dict(img_path="train", seg_map_path="trainannot"))
)
val_dataloader = dict(
    dataset=dict(**data, data_prefix=dict(img_path="val", seg_map_path="valannot"))
)
test_dataloader = val_dataloader
# The square root of the median class frequency over each class's own, on the train split.
class_weight = [0.52, 0.44, 2.14, 0.38, 1.0, 0.68, 1.96, 1.99, 0.87, 2.65, 3.93]
