"""The images that a classifier's training held out."""

import copy

from mmengine import Config
from mmengine.runner import Runner
from torch.utils.data import DataLoader


def held_out_loader(cfg: Config) -> DataLoader | None:
    train_data = cfg.train_dataloader.dataset
    if not train_data.get("holdout"):
        return None
    loader = copy.deepcopy(cfg.test_dataloader)
    loader.dataset = {**train_data, "held_out": True, "pipeline": loader.dataset.pipeline}
    return Runner.build_dataloader(loader)
