# What `mmseg-moe train DATA` builds on by default.
_base_ = ["./models/plus_dinov2.py", "./datasets/folders.py", "./schedules/head.py", "./runtime.py"]
