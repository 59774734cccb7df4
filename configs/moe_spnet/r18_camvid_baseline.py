# DeepLab-ASPP, trained just as long.
_base_ = "./r18_camvid.py"
model = dict(
    decode_head=dict(
        gate=None,
        loss_decode=[dict(type="UpsampleCrossEntropyLoss", class_weight=_base_.class_weight)],
    )
)
