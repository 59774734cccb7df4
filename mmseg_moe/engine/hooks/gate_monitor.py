import math
from typing import Any

import torch
from mmengine.dist import is_main_process
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmseg.registry import HOOKS
from torch import nn

from mmseg_moe.layers import Explanation
from mmseg_moe.models import ExplainableHead
from mmseg_moe.models.segmentors.explain import explain_image
from mmseg_moe.visualization.explanation import weight_strip

from ..run_state import unwrap_model


def gate_statistics(explanation: Explanation) -> dict[str, float]:
    """Mean weights, and entropy from 0 (one expert takes all) to 1 (the gate is flat)."""
    scalars = {f"gate/usage/{name}": float(w.float().mean()) for name, _, w in explanation.parts()}
    weights = (explanation.mixture or explanation).weights
    size = weights[0].shape[2:]
    shares = torch.cat([nn.functional.interpolate(w.float(), size) for w in weights], 1)
    shares = shares / shares.sum(1, keepdim=True).clamp(min=1e-12)
    entropy = torch.special.entr(shares).sum(1).mean() / math.log(max(len(weights), 2))
    return {**scalars, "gate/entropy": float(entropy)}


@HOOKS.register_module()
class GateMonitorHook(Hook):
    """Sends gate usage and entropy, and now and then the weight maps, to the visualiser.

    Args:
        interval: The steps between figures.
        image_interval: The steps between pictures.
    """

    def __init__(self, interval: int = 50, image_interval: int = 500) -> None:
        self.interval = interval
        self.image_interval = image_interval

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        model = unwrap_model(runner)
        last = self.is_last_train_iter(runner)
        draw = last or self.every_n_train_iters(runner, self.image_interval)
        due = draw or self.every_n_train_iters(runner, self.interval)
        explains = isinstance(getattr(model, "decode_head", None), ExplainableHead)
        if not (due and explains and is_main_process()):
            return
        explanation = explain_image(model.eval(), data_batch["inputs"][0])
        model.train()
        for name, value in gate_statistics(explanation).items():
            runner.visualizer.add_scalar(name, value, step=runner.iter + 1)
        if draw:
            # MLflow takes the name for a file's.
            picture = weight_strip(explanation)
            runner.visualizer.add_image("gate_weights.png", picture, runner.iter + 1)
