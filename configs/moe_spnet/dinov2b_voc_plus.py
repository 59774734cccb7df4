_base_ = "./dinov2s_voc_plus.py"
model = dict(backbone=dict(arch="base"), decode_head=dict(in_channels=[32, 3072]))
