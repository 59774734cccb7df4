_base_ = [
    "../_base_/models/fcn_ahfa_r18.py",
    "../_base_/datasets/camvid.py",
    "../_base_/schedules/cpu.py",
    "../_base_/runtime.py",
]
model = dict(
    decode_head=dict(
        num_classes=11,
        loss_decode=dict(type="UpsampleCrossEntropyLoss", class_weight=_base_.class_weight),
    )
)
default_hooks = dict(checkpoint=dict(interval=200))
