# `--backbone tiny`: nothing to download, and too small for real photos.
_base_ = "./demo.py"
model = dict(
    decode_head=dict(
        loss_decode=[dict(type="UpsampleCrossEntropyLoss"), dict(type="MixtureOfExpertsLoss")]
    )
)
