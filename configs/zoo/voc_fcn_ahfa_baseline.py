# FCN with the same skips, trained just as long.
_base_ = "./voc_fcn_ahfa.py"
model = dict(decode_head=dict(adaptive=False))
