# FCN-AHFA's head and two stages, on three blocks of a frozen DINOv2-S.
_base_ = "./voc_moe_spnet.py"
model = dict(
    decode_head=dict(
        _delete_=True,
        type="AHFAHead",
        in_channels=[384, 384, 384],
        channels=256,
        kernel_size=3,
        num_classes=21,
    )
)
