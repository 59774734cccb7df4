# The gate reads the features common to all experts.
_base_ = "./vgg16_ade20k.py"
model = dict(decode_head=dict(gate="common_features"))
