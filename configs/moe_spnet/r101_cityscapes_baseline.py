# DeepLab-ASPP, trained just as long.
_base_ = "./r101_cityscapes.py"
model = dict(decode_head=dict(gate=None, loss_decode=[dict(type="UpsampleCrossEntropyLoss")]))
