# Table 3's baseline: the plain network, trained just as long on one schedule.
_base_ = "./caffenet_imagenet.py"
model = dict(variant="single")
param_scheduler = dict(switch_at=0.0)
