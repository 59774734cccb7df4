# MoE-SPNet's own head and stages, on DINOv2-S. The rates suit its stride of 14.
_base_ = "./dinov2s_voc_plus.py"
model = dict(
    backbone=dict(detail_channels=None, out_indices=(11,)),
    decode_head=dict(
        _delete_=True,
        type="MoESPHead",
        in_channels=384,
        channels=256,
        dilations=(3, 6, 9, 12),
        num_classes=_base_.model.decode_head.num_classes,
    ),
)
param_scheduler = dict(switch_at=0.5)
custom_hooks = [dict(type="TwoStageHook")]
