# The gate reads the features common to all experts.
_base_ = "./r101_voc.py"
model = dict(decode_head=dict(gate="common_features"))
