# The model before artifacts are added: the start of the incremental example in docs/mediated.md.
_base_ = "./r18_cifar100.py"
natural = _base_.superclasses["natural"]
model = dict(superclasses=dict(_delete_=True, natural=natural))
train_dataloader = dict(dataset=dict(metainfo=dict(classes=natural)))
val_dataloader = dict(dataset=dict(metainfo=dict(classes=natural)))
test_dataloader = val_dataloader
