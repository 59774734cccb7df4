# The gate reads the features common to all experts.
_base_ = "./dinov2s_frozen_voc.py"
model = dict(decode_head=dict(gate="common_features"))
