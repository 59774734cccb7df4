# Not in the paper.
_base_ = [
    "../_base_/models/fcn_ahfa_r50.py",
    "../_base_/datasets/cityscapes.py",
    "../_base_/schedules/paper.py",
    "../_base_/runtime.py",
]
model = dict(decode_head=dict(num_classes=19))
optim_wrapper = dict(
    optimizer=dict(lr=2.5e-4),
    paramwise_cfg=dict(custom_keys={"_head": dict(lr_mult=10)}),
)
train_cfg = dict(max_iters=80000, val_interval=8000)
