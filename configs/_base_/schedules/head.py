# One stage, for a head that starts from nothing over a backbone that hardly moves.
optim_wrapper = dict(
    type="FastOptimWrapper",
    optimizer=dict(type="AdamW", lr=3e-3, weight_decay=0.05),
    paramwise_cfg=dict(
        # A faster gate soon gives one expert all the weight.
        custom_keys={".gate.": dict(lr_mult=0.1), ".ahfa.": dict(lr_mult=0.1)}
    ),
)
param_scheduler = dict(type="TwoStagePolyLR", by_epoch=False, switch_at=0.0, warmup=0.05)
train_cfg = dict(type="FastTrainLoop", max_iters=3000, val_interval=1000)
