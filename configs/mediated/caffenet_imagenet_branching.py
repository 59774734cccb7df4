# Table 1: a network of its own picks one expert.
_base_ = "./caffenet_imagenet.py"
model = dict(variant="branching")
