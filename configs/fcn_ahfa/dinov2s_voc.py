# FCN-AHFA's head on three blocks of DINOv2-S. Not in the paper.
_base_ = "../moe_spnet/dinov2s_voc.py"
model = dict(
    backbone=dict(out_indices=(5, 8, 11)),
    decode_head=dict(
        _delete_=True,
        type="AHFAHead",
        in_channels=[384, 384, 384],
        channels=256,
        kernel_size=3,
        num_classes=_base_.model.decode_head.num_classes,
    ),
)
