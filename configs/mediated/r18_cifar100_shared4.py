# Figure 5: all but the last stage is shared.
_base_ = "./r18_cifar100.py"
model = dict(shared_layers=4)
