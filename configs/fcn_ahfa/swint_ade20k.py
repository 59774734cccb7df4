# FCN-AHFA's head on Swin-T's last three levels. Not in the paper.
_base_ = "../moe_spnet/swint_ade20k.py"
model = dict(
    decode_head=dict(
        _delete_=True,
        type="AHFAHead",
        in_channels=[192, 384, 768],
        channels=256,
        kernel_size=3,
        num_classes=150,
    )
)
