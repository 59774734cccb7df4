# Slim, eight layers: fc6 and fc7 are 512 wide.
_base_ = "./caffenet_imagenet.py"
model = dict(backbone=dict(fc_channels=(512, 512)))
