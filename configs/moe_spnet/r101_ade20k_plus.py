# The mixture as the coarsest level of an AHFA decoder. Not in the paper.
_base_ = "./r101_ade20k.py"
model = dict(
    decode_head=dict(
        type="MoESPPlusHead",
        in_channels=[256, 2048],
        in_index=[0, 3],
        reduce_channels=256,
        skip_channels=128,
        dilations=(1, 6, 12, 18),
        norm_cfg=dict(type="SyncBN"),
        loss_decode=[
            dict(type="UpsampleCrossEntropyLoss"),
            dict(type="MixtureOfExpertsLoss", loss_weight=0.1),
        ],
    )
)
custom_hooks = []
optim_wrapper = dict(optimizer=dict(lr=1e-3))
param_scheduler = dict(switch_at=0.0, warmup=0.01)
