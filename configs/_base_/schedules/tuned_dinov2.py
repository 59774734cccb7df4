# For a large data set, on GPUs: every block learns, far more slowly than the head.
_base_ = "./head.py"
tuned = dict(
    backbone=dict(tuned_blocks=12, drop_channels=0.1), data_preprocessor=dict(size_divisor=28)
)
optim_wrapper = dict(
    optimizer=dict(lr=1e-3), paramwise_cfg=dict(custom_keys={".vit.": dict(lr_mult=0.02)})
)
train_cfg = dict(max_iters=40000, val_interval=4000)
total_batch = dict(size=8, processes=4)
