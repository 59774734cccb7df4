# §5.1: SGD and poly decay, in two stages. The rate and the length follow DeepLab-v2.
optim_wrapper = dict(
    type="FastOptimWrapper",  # bf16 where the processor has it; "OptimWrapper" is fp32
    optimizer=dict(type="SGD", lr=1e-3, momentum=0.9, weight_decay=5e-4),
    paramwise_cfg=dict(custom_keys={".score": dict(lr_mult=10), "mixture.gate": dict(lr_mult=10)}),
)
param_scheduler = dict(type="TwoStagePolyLR", by_epoch=False, switch_at=0.5, power=0.9)
custom_hooks = [dict(type="TwoStageHook")]  # the gates open when the rate restarts
train_cfg = dict(type="FastTrainLoop", max_iters=40000, val_interval=4000)
# The batch size is for four processes. On any other number it is changed to keep the total.
total_batch = dict(size=8, processes=4)
auto_scale_lr = dict(enable=False, base_batch_size=8)
