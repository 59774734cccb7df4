# Slim, seven layers: fc6 is 512 wide, and there is no fc7.
_base_ = "./caffenet_imagenet.py"
model = dict(backbone=dict(fc_channels=(512,)))
