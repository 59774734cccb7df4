# The gate reads the experts' own features.
_base_ = "./r101_voc.py"
model = dict(decode_head=dict(gate="expert_features"))
