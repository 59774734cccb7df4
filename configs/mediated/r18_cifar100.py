_base_ = [
    "../_base_/classifier.py",
    "../_base_/cifar100_superclasses.py",
    "../_base_/datasets/cifar100.py",
    "../_base_/runtime.py",
]
model = dict(
    backbone=dict(
        type="ResNet",
        depth=18,
        init_cfg=dict(type="Pretrained", checkpoint="hf://timm/resnet18.tv_in1k"),
    ),
    superclasses=_base_.superclasses,
    shared_layers=3,
    confidence_layer=4,
)
optim_wrapper = dict(
    type="FastOptimWrapper",
    optimizer=dict(type="AdamW", lr=5e-4, weight_decay=0.05),
    paramwise_cfg=dict(custom_keys={".score": dict(lr_mult=5), "confidences": dict(lr_mult=100)}),
)
train_cfg = dict(type="ResumableTrainLoop", max_iters=3000, val_interval=3000)
default_hooks = dict(checkpoint=dict(interval=500))
