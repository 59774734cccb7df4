# The plain network, trained just as long on one schedule.
_base_ = "./r18_cifar100.py"
model = dict(variant="single")
param_scheduler = dict(switch_at=0.0)
