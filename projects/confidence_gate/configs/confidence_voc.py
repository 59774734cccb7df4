_base_ = "../../../configs/moe_spnet/dinov2s_frozen_voc.py"
custom_imports = dict(imports=["mmseg_moe", "projects.confidence_gate"])
model = dict(decode_head=dict(gate=dict(type="ConfidenceGate", reads="prediction", sharpness=1.0)))
