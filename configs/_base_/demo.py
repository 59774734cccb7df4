# A tiny MoE-SPNet, from random weights. It still needs data and a number of classes.
_base_ = ["./segmentor.py", "./datasets/folders.py", "./schedules/cpu.py", "./runtime.py"]
model = dict(
    backbone=dict(
        type="ResNet",
        depth=18,
        stem_channels=16,
        base_channels=16,
        num_stages=2,
        strides=(1, 1),
        dilations=(1, 1),
        out_indices=(1,),
        zero_init_residual=False,
    ),
    decode_head=dict(
        type="MoESPHead",
        in_channels=32,
        channels=24,
        dilations=(1, 3, 6, 12),
        gate_channels=16,
        norm_cfg=dict(type="BN"),
        dropout_ratio=0.0,
    ),
)
train_dataloader = dict(
    dataset=dict(
        pipeline=[
            dict(type="LoadSceneImage"),
            dict(type="LoadSceneMask"),
            dict(type="RandomFlip", prob=0.5),
            dict(type="PackSegInputs"),
        ]
    )
)
optim_wrapper = dict(
    optimizer=dict(lr=5e-3),
    paramwise_cfg=dict(_delete_=True, custom_keys={"mixture.gate": dict(lr_mult=0.3)}),
)
train_cfg = dict(max_iters=2200, val_interval=1100)
default_hooks = dict(logger=dict(interval=200))
