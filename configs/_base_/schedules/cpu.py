# The paper's two stages, with AdamW and fast arithmetic so that minutes on a CPU are enough.
optim_wrapper = dict(
    type="FastOptimWrapper",
    optimizer=dict(type="AdamW", lr=5e-4, weight_decay=0.05),
    paramwise_cfg=dict(
        custom_keys={
            "_head": dict(lr_mult=10),
            # Slower score layers leave rare classes unlearnt in a short run.
            ".score": dict(lr_mult=50),
            ".conv_seg": dict(lr_mult=50),
            # A faster gate soon gives one expert all the weight.
            ".mixture.gate": dict(lr_mult=1),
            ".ahfa.": dict(lr_mult=1),
        }
    ),
)
param_scheduler = dict(
    type="TwoStagePolyLR", by_epoch=False, switch_at=0.5, warmup=0.05, restart_factor=0.5
)
custom_hooks = [dict(type="TwoStageHook")]  # the gates open when the rate restarts
train_cfg = dict(type="FastTrainLoop", max_iters=1200, val_interval=600)
