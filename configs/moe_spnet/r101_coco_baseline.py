# DeepLab-ASPP, trained just as long.
_base_ = "./r101_coco.py"
model = dict(decode_head=dict(gate=None, loss_decode=[dict(type="UpsampleCrossEntropyLoss")]))
