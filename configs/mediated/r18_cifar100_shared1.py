# Figure 5: only the stem is shared.
_base_ = "./r18_cifar100.py"
model = dict(shared_layers=1)
