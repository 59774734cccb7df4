# Not in the paper: a further loss keeps the gate from giving everything to one expert.
_base_ = "./dinov2s_frozen_voc_top2.py"
model = dict(
    decode_head=dict(
        loss_decode=[*_base_.model.decode_head.loss_decode, dict(type="LoadBalancingLoss")]
    )
)
