# FCN-16s, trained just as long.
_base_ = "./r50_cityscapes.py"
model = dict(decode_head=dict(adaptive=False))
