# FCN, trained just as long.
_base_ = "./r18_camvid.py"
model = dict(decode_head=dict(adaptive=False))
