"""Validating a stored checkpoint in the middle of a run."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from mmengine.runner import Runner

from mmseg_moe.checkpoint import TEST, Checkpoint, load

from .unwrap import unwrap_model


@contextmanager
def using_weights(runner: Runner, path: Path) -> Iterator[Checkpoint]:
    """Within it, the run's model has these weights, and is in evaluation mode."""
    model = unwrap_model(runner)
    own = {key: tensor.clone() for key, tensor in model.state_dict().items()}
    was_training = model.training
    try:
        with torch.no_grad():
            yield load(model.eval(), path, TEST)
    finally:
        model.load_state_dict(own)
        model.train(was_training)
