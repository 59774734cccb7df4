# The gate reads the experts' own features.
_base_ = "./vgg16_ade20k.py"
model = dict(decode_head=dict(gate="expert_features"))
