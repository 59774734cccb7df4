"""Muon (Jordan et al., 2024), with the step size of Liu et al. (2025), which matches AdamW's.

torch has it only from 2.9, and only for matrices.
"""

from collections.abc import Iterable
from typing import Any

import torch
from mmseg.registry import OPTIMIZERS
from torch import Tensor

MIN_OUTPUTS = 16
ADAM_RMS = 0.2  # the usual size of AdamW's update, relative to its learning rate
NOISE_FLOOR = 1e-5  # of the largest eigenvalue


def orthogonalise(matrices: Tensor) -> Tensor:
    """Of N×R×C: the same singular vectors, with every singular value brought near 1."""
    if not (matrices.is_cpu or matrices.is_cuda):  # Apple's GPU has no `eigh`
        return orthogonalise(matrices.cpu()).to(matrices.device)
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    # On a CPU, one small eigendecomposition is quicker than Newton-Schulz iterations.
    values, vectors = torch.linalg.eigh((matrices @ matrices.mT).nan_to_num(0, 0, 0))
    scales = (values.clamp(min=0) + NOISE_FLOOR * values[:, -1:] + 1e-30).rsqrt()
    return (vectors * scales[:, None]) @ vectors.mT @ matrices


@OPTIMIZERS.register_module()
class MuonAdamW(torch.optim.AdamW):
    """Muon for layers of 16 or more outputs, and AdamW for all else.

    Muon steps equally far in every direction of a layer's gradient. So a head on a frozen
    backbone's correlated features needs fewer steps, most of all for rare classes. It takes the
    arguments of ``torch.optim.AdamW``.

    In ``paramwise_cfg.custom_keys``, ``muon=False`` leaves a layer to AdamW, and ``copies=N`` says
    that it is N separate layers side by side.

    Args:
        momentum: Muon's, with Nesterov's rule.
    """

    def __init__(self, params: Iterable, *, momentum: float = 0.9, **kwargs: Any) -> None:
        super().__init__(params, **kwargs)
        self.momentum = momentum

    def _muon_step(self, weight: Tensor, gradient: Tensor, group: dict) -> None:
        state = self.state[weight]
        if not state:  # AdamW looks for a step in every state that it loads
            state.update(step=torch.tensor(0.0), momentum_buffer=torch.zeros_like(gradient))
        average = state["momentum_buffer"].lerp_(gradient, 1 - self.momentum)
        copies = group.get("copies", 1)
        matrices = gradient.lerp(average, self.momentum).reshape(copies, len(weight) // copies, -1)
        size = group["lr"] * ADAM_RMS * max(matrices.shape[1:]) ** 0.5
        weight.mul_(1 - group["lr"] * group["weight_decay"])
        weight.sub_(orthogonalise(matrices).reshape(weight.shape), alpha=size)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        hidden_from_adam = {}
        for group in self.param_groups:
            for weight in group["params"]:
                suits_muon = weight.ndim > 1 and len(weight) >= MIN_OUTPUTS
                if weight.grad is not None and suits_muon and group.get("muon", True):
                    self._muon_step(weight, weight.grad, group)
                    hidden_from_adam[weight] = weight.grad
                    weight.grad = None
        super().step()
        for weight, gradient in hidden_from_adam.items():
            weight.grad = gradient
