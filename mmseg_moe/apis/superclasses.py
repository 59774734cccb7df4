"""Uses of the images that a classifier's training held out."""

from pathlib import Path

import numpy as np
import torch
from mmengine import Config

from mmseg_moe.datasets.classifier_holdout import held_out_loader
from mmseg_moe.utils.errors import InputError

from .test import build_test_runner


@torch.no_grad()
def confusion_matrix(cfg: Config, checkpoint: str | Path) -> tuple[np.ndarray, list[str]]:
    """A classifier's confusions, and its classes. Validation data stays unseen."""
    if cfg.model.type != "MediatedClassifier":
        raise InputError("Clustering needs a classifier")
    runner = build_test_runner(cfg, checkpoint)
    runner.load_or_resume()
    model = runner.model.eval()
    loader = held_out_loader(runner.cfg)
    if loader is None:
        raise InputError("Clustering needs images held out: set the training data's holdout")
    confusion = np.zeros((len(model.classes),) * 2)
    for data in loader:
        for sample in model.test_step(data):
            # Probabilities, not votes: a few images of each class then still fill the matrix.
            confusion[sample.gt_label] += sample.pred_score.cpu().numpy()
    return confusion, model.classes
