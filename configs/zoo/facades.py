_base_ = "../_base_/zoo_folder.py"
classes = [
    "background", "balcony-fence", "car", "facade", "fence", "non-building-infrastructure", "shop",
    "street", "traffic-infrastructure", "vegetation", "window",
]  # fmt: skip
class_weight = [0.7, 1.0, 1.15, 0.57, 1.07, 1.25, 1.06, 0.97, 1.31, 0.72, 0.74]
model = dict(
    router=dict(type="UncertaintyRouter", share=0.5),
    decode_head=dict(
        num_classes=len(classes),
        loss_decode=[dict(type="UpsampleCrossEntropyLoss", class_weight=class_weight)],
    ),
)
train_cfg = dict(views=300, max_iters=3600, val_interval=1800)
data = dict(
    data_root="data/exports/coco_facades",
    metainfo=dict(classes=classes),
    mask_values=[(name, name) for name in classes],
)
train_dataloader = val_dataloader = test_dataloader = dict(dataset=data)
