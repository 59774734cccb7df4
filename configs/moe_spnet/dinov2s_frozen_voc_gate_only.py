# A control: the gate, without the expert terms of Eq. 6.
_base_ = "./dinov2s_frozen_voc.py"
model = dict(decode_head=dict(loss_decode=[dict(type="UpsampleCrossEntropyLoss")]))
