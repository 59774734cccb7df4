# FCN-8s, trained just as long.
_base_ = "./vgg16_ade20k.py"
model = dict(decode_head=dict(adaptive=False))
