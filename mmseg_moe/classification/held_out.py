"""Uses of the images that a classifier's training held out."""

import copy
from pathlib import Path

import numpy as np
import torch
from mmengine import Config
from mmengine.runner import Runner
from torch.utils.data import DataLoader

from ..errors import InputError
from ..training.run import build_test_runner


def held_out_loader(cfg: Config) -> DataLoader | None:
    train_data = cfg.train_dataloader.dataset
    if not train_data.get("holdout"):
        return None
    loader = copy.deepcopy(cfg.test_dataloader)
    loader.dataset = {**train_data, "held_out": True, "pipeline": loader.dataset.pipeline}
    return Runner.build_dataloader(loader)


@torch.no_grad()
def confusion_matrix(cfg: Config, checkpoint: str | Path) -> tuple[np.ndarray, list[str]]:
    """A classifier's confusions, and its classes. Validation data stays unseen."""
    if cfg.model.type != "MediatedClassifier":
        raise InputError("Clustering needs a classifier")
    runner = build_test_runner(cfg, checkpoint)
    runner.load_or_resume()
    model, loader = runner.model.eval(), held_out_loader(runner.cfg)
    if loader is None:
        raise InputError("Clustering needs images held out: set the training data's holdout")
    confusion = np.zeros((len(model.classes),) * 2)
    for data in loader:
        for sample in model.test_step(data):
            # Probabilities, not votes: a few images of each class then still fill the matrix.
            confusion[sample.gt_label] += sample.pred_score.cpu().numpy()
    return confusion, model.classes
