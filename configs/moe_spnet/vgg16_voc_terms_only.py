# A control: the expert terms of Eq. 6, without the gate.
_base_ = "./vgg16_voc.py"
model = dict(decode_head=dict(gate=None))
