# A control: the expert terms of Eq. 6, without the gate.
_base_ = "./dinov2s_frozen_voc.py"
model = dict(decode_head=dict(gate=None))
