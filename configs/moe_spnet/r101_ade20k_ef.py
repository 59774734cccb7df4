# The gate reads the experts' own features.
_base_ = "./r101_ade20k.py"
model = dict(decode_head=dict(gate="expert_features"))
