# The survivors decide alone. This takes the same checkpoints as the mediated config.
_base_ = "./r18_cifar100.py"
model = dict(mediator_weight=0.0)
