# Pretraining for VOC (Table 1).
_base_ = [
    "../_base_/models/moe_spnet_vgg16.py",
    "../_base_/datasets/coco_as_voc.py",
    "../_base_/schedules/paper.py",
    "../_base_/runtime.py",
]
model = dict(decode_head=dict(num_classes=21))
train_cfg = dict(max_iters=160000, val_interval=16000)
