# DeepLab-ASPP, trained just as long.
_base_ = "./vgg16_ade20k.py"
model = dict(decode_head=dict(gate=None, loss_decode=[dict(type="UpsampleCrossEntropyLoss")]))
