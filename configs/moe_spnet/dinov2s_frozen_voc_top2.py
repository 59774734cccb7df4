# Not in the paper: only the two best experts count at each position.
_base_ = "./dinov2s_frozen_voc.py"
model = dict(decode_head=dict(gate=dict(type="TopKGate", k=2)))
