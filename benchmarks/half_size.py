"""CamVid at 240×180, for a quarter of the arithmetic. Scores stay on the full-size labels."""

from mmengine import Config


def halve_frames(cfg: Config) -> None:
    for step in cfg.train_dataloader.dataset.pipeline:
        if step.type == "RandomChoice":
            for (resize,) in step.transforms:
                resize.scale_factor /= 2
        elif step.type == "RandomCrop":
            step.crop_size //= 2
    # 180 is no multiple of the strides, which would harm the heads without a decoder most.
    cfg.model.data_preprocessor.test_cfg = {"size_divisor": 16}
    for loader in (cfg.val_dataloader, cfg.test_dataloader):
        loader.dataset.pipeline.insert(1, {"type": "Resize", "scale_factor": 0.5})
