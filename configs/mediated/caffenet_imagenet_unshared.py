# Table 3: each expert has all of its own layers.
_base_ = "./caffenet_imagenet.py"
model = dict(shared_layers=0)
