# The paper's default size. No CaffeNet weights are on the hub, so this starts from scratch.
_base_ = ["../_base_/classifier.py", "../_base_/datasets/imagenet.py", "../_base_/runtime.py"]
model = dict(
    backbone=dict(type="CaffeNet", fc_channels=(4096, 4096)),
    superclasses="superclasses.json",  # in the data root; see docs/datasets.md
    shared_layers=3,
    confidence_layer=4,
)
optim_wrapper = dict(
    type="FastOptimWrapper", optimizer=dict(type="SGD", lr=0.01, momentum=0.9, weight_decay=5e-4)
)
phases = (0.75, 0.97)
param_scheduler = dict(switch_at=phases, restart_factor=0.1)
train_cfg = dict(type="ResumableTrainLoop", max_iters=600000, val_interval=600000)
default_hooks = dict(checkpoint=dict(interval=10000))
