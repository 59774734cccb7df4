_base_ = [
    "../_base_/models/moe_spnet_vgg16.py",
    "../_base_/datasets/ade20k.py",
    "../_base_/schedules/paper.py",
    "../_base_/runtime.py",
]
model = dict(decode_head=dict(num_classes=150))
train_cfg = dict(max_iters=160000, val_interval=16000)
