# The mixture as the coarsest level of an AHFA decoder, in a single stage.
_base_ = "./r18_camvid.py"
model = dict(
    decode_head=dict(
        type="MoESPPlusHead",
        in_channels=[64, 256],
        in_index=[0, 2],
        skip_channels=48,
        dilations=(1, 4, 8),
        image_expert=True,
        loss_decode=[
            dict(type="UpsampleCrossEntropyLoss"),
            dict(type="MixtureOfExpertsLoss", loss_weight=0.1),
        ],
    )
)
custom_hooks = []
param_scheduler = dict(switch_at=0.0, restart_factor=1.0)
