# The gate reads the experts' own features.
_base_ = "./r18_camvid.py"
model = dict(decode_head=dict(gate="expert_features", gate_channels=64))
