# Table 3: each expert has all of its own layers.
_base_ = "./caffenet_imagenet_slim7.py"
model = dict(shared_layers=0)
