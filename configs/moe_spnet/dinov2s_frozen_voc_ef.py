# The gate reads the experts' own features.
_base_ = "./dinov2s_frozen_voc.py"
model = dict(decode_head=dict(gate="expert_features"))
