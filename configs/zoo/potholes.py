_base_ = "../_base_/zoo_folder.py"
classes = ["background", "Pothole"]
model = dict(
    decode_head=dict(
        num_classes=len(classes),
        loss_decode=[dict(type="UpsampleCrossEntropyLoss", class_weight=[0.9, 1.3])],
    )
)
train_cfg = dict(views=180, max_iters=1200, val_interval=400)
data = dict(
    data_root="data/exports/yolo_potholes",
    metainfo=dict(classes=classes),
    mask_values=[(name, name) for name in classes],
)
train_dataloader = val_dataloader = test_dataloader = dict(dataset=data)
