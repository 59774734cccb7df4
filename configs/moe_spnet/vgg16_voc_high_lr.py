# A control: the baseline, with stage 2 at four times the learning rate.
_base_ = "./vgg16_voc_baseline.py"
param_scheduler = dict(restart_factor=4.0)
