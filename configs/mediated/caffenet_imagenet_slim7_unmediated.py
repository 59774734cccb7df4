# Table 3: the survivors decide alone. This takes the checkpoints of the mediated config.
_base_ = "./caffenet_imagenet_slim7.py"
model = dict(mediator_weight=0.0)
