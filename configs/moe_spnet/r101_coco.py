# Pretraining for VOC (Table 1).
_base_ = [
    "../_base_/models/moe_spnet_r101.py",
    "../_base_/datasets/coco_as_voc.py",
    "../_base_/schedules/paper.py",
    "../_base_/runtime.py",
]
model = dict(decode_head=dict(num_classes=21))
optim_wrapper = dict(
    optimizer=dict(lr=2.5e-4),
    paramwise_cfg=dict(custom_keys={"_head": dict(lr_mult=10)}),
)
train_cfg = dict(max_iters=160000, val_interval=16000)
