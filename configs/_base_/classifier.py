model = dict(
    type="MediatedClassifier",
    threshold=4.0,
    data_preprocessor=dict(
        type="ImgDataPreprocessor",
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
    ),
)
phases = (0.5, 0.92)  # the mediator, then the experts, then the confidence modules
custom_hooks = [dict(type="MediatedPhaseHook")]
param_scheduler = dict(type="TwoStagePolyLR", by_epoch=False, switch_at=phases, warmup=0.05)
find_unused_parameters = True  # each phase trains a part of the model
val_evaluator = dict(type="MediationMetric")
test_evaluator = dict(type="MediationMetric")
