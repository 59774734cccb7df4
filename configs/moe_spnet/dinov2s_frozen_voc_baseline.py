# DeepLab-ASPP, trained just as long.
_base_ = "./dinov2s_frozen_voc.py"
model = dict(decode_head=dict(gate=None, loss_decode=[dict(type="UpsampleCrossEntropyLoss")]))
