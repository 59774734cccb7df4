# What `mmseg-moe extend MODEL DATA` builds on. The command adds the model.
_base_ = ["./datasets/folders.py", "./schedules/head.py", "./runtime.py"]
