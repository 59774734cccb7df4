# What `--backbone r18` builds on: the plus head on ResNet-18, which trains on a CPU too.
_base_ = ["./models/plus_r18.py", "./datasets/folders.py", "./schedules/cpu.py", "./runtime.py"]
custom_hooks = []
optim_wrapper = dict(optimizer=dict(lr=3e-4))
param_scheduler = dict(switch_at=0.0, restart_factor=1.0)
default_hooks = dict(checkpoint=dict(interval=250))
