# §3.1: a network of its own picks one expert, and a wrong pick is final.
_base_ = "./r18_cifar100.py"
model = dict(variant="branching")
