# The gate reads the features common to all experts.
_base_ = "./r18_camvid.py"
model = dict(decode_head=dict(gate="common_features", gate_channels=64))
