# FCN-AHFA's head on MiT-B0's last three levels. Not in the paper.
_base_ = "../moe_spnet/mitb0_ade20k.py"
model = dict(
    decode_head=dict(
        _delete_=True,
        type="AHFAHead",
        in_channels=[64, 160, 256],
        channels=256,
        kernel_size=3,
        num_classes=150,
    )
)
