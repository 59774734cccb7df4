_base_ = "../moe_spnet/r101_ade20k.py"
stuff = [0, 1, 2, 3, 5, 6, 9, 11, 13, 16, 21, 25, 26, 28, 29, 46, 48, 51, 52, 54,
         59, 60, 61, 68, 79, 84, 91, 94, 96, 101, 105, 109, 113, 128, 140]  # fmt: skip
things = sorted(set(range(150)) - set(stuff))
model = dict(
    decode_head=dict(
        _delete_=True,
        type="MediatedHead",
        in_channels=2048,
        in_index=3,
        channels=256,
        dilations=(6, 12),
        late_channels=512,
        num_classes=150,
        groups=dict(stuff=stuff, things=things),
        norm_cfg=dict(type="SyncBN"),
    )
)
custom_hooks = []
param_scheduler = dict(switch_at=0.0)
