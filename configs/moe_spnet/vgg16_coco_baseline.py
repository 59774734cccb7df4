# DeepLab-ASPP, trained just as long.
_base_ = "./vgg16_coco.py"
model = dict(decode_head=dict(gate=None, loss_decode=[dict(type="UpsampleCrossEntropyLoss")]))
