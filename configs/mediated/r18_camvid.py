_base_ = [
    "../_base_/models/moe_spnet_r18.py",
    "../_base_/datasets/camvid.py",
    "../_base_/schedules/cpu.py",
    "../_base_/runtime.py",
]
model = dict(
    decode_head=dict(
        _delete_=True,
        type="MediatedHead",
        in_channels=256,
        in_index=2,
        channels=48,
        late_channels=128,
        num_classes=11,
        groups=dict(ground=[3, 4], structures=[0, 1, 2, 5, 6, 7], road_users=[8, 9, 10]),
        norm_cfg=dict(type="BN"),
        dropout_ratio=0.0,
        loss_decode=dict(type="UpsampleCrossEntropyLoss", class_weight=_base_.class_weight),
    )
)
custom_hooks = []
optim_wrapper = dict(
    paramwise_cfg=dict(custom_keys={".score": dict(lr_mult=10), ".confidences": dict(lr_mult=30)})
)
param_scheduler = dict(switch_at=0.0, restart_factor=1.0)
train_cfg = dict(max_iters=600, val_interval=600)
default_hooks = dict(checkpoint=dict(interval=200))
