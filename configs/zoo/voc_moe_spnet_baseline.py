# DeepLab-ASPP, trained just as long.
_base_ = "./voc_moe_spnet.py"
model = dict(decode_head=dict(gate=None, loss_decode=[dict(type="UpsampleCrossEntropyLoss")]))
