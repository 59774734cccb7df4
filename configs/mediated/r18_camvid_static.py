# CamVid without its road users, which are void here: the model that `extend` adds them to.
_base_ = "./r18_camvid.py"
metainfo = dict(classes=("sky", "building", "pole", "road", "pavement", "tree", "sign", "fence"))
model = dict(
    decode_head=dict(
        num_classes=8,
        groups=dict(_delete_=True, ground=[3, 4], structures=[0, 1, 2, 5, 6, 7]),
        loss_decode=dict(class_weight=_base_.class_weight[:8]),
    )
)
train_dataloader = dict(dataset=dict(metainfo=metainfo))
val_dataloader = dict(dataset=dict(metainfo=metainfo))
test_dataloader = val_dataloader
