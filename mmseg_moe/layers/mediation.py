"""The mediation rule of Mediated Experts (§3.2 and §3.3), for images and pixels alike.

Shapes: M samples, N experts, K classes.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mmseg_moe.utils import InputError


def class_groups(superclasses: Mapping[str, Sequence], classes: Sequence) -> dict[str, list[int]]:
    """The class ids of each superclass, once every class is known to be in just one.

    They come in the order of their first classes. The order in a config cannot be relied on,
    since mmengine sorts the keys when it saves one.
    """
    ids = {name: index for index, name in enumerate(classes)}
    owners: dict[object, str] = {}
    for superclass, members in superclasses.items():
        if not members:
            raise InputError(f"The superclass {superclass!r} is empty")
        for name in members:
            if name in owners:
                raise InputError(f"Class {name!r} is in both {owners[name]!r} and {superclass!r}")
            if name not in ids:
                raise InputError(f"The superclass {superclass!r} lists an unknown class, {name!r}")
            owners[name] = superclass
    orphans = [name for name in classes if name not in owners]
    if orphans:
        raise InputError(f"These classes are in no superclass: {orphans}")
    groups = {key: sorted(ids[name] for name in members) for key, members in superclasses.items()}
    return dict(sorted(groups.items(), key=lambda item: item[1]))


MEDIATOR_WEIGHT = 0.6


class MediationWeights(NamedTuple):
    """``alive`` and ``expert_weights`` are M×N, and ``mediator_weight`` is M. Weights sum to 1."""

    alive: Tensor
    expert_weights: Tensor
    mediator_weight: Tensor


def surviving_experts(scores: Tensor, threshold: float) -> Tensor:
    """Eq. 1: stop an expert that trails the best by ``threshold`` or more, but never the best."""
    if not threshold >= 0:
        raise ValueError(f"threshold must be 0 or more, got {threshold}")
    best_score, best = scores.max(1, keepdim=True)
    is_best = best == torch.arange(scores.shape[1], device=scores.device)
    return is_best | (best_score - scores < threshold)


def weigh_experts(
    scores: Tensor, threshold: float, mediator_weight: float = MEDIATOR_WEIGHT
) -> MediationWeights:
    """Survivors share by a softmax of their scores; the mediator joins only if several survive."""
    if not 0 <= mediator_weight <= 1:
        raise ValueError(f"mediator_weight must be from 0 to 1, got {mediator_weight}")
    scores = scores.float()
    alive = surviving_experts(scores, threshold)
    mediator = mediator_weight * (alive.sum(1) > 1).float()
    shares = scores.masked_fill(~alive, float("-inf")).softmax(1)
    return MediationWeights(alive, shares * (1 - mediator[:, None]), mediator)


def mediate(
    verdict: MediationWeights,
    groups: Sequence[Sequence[int]],
    run_expert: Callable[[int, Tensor], Tensor],
    run_mediator: Callable[[Tensor], Tensor],
) -> Tensor:
    """M×K probabilities. Each network is asked for logits only on the samples that need it."""
    result = verdict.expert_weights.new_zeros(len(verdict.alive), sum(map(len, groups)))
    for expert, group in enumerate(groups):
        samples = verdict.alive[:, expert].nonzero()[:, 0]
        if len(samples):
            opinion = run_expert(expert, samples).float().softmax(1)
            columns = samples.new_tensor(group)
            weight = verdict.expert_weights[samples, expert, None]
            result[samples[:, None], columns] = opinion * weight
    samples = verdict.mediator_weight.nonzero()[:, 0]
    if len(samples):
        opinion = run_mediator(samples).float().softmax(1)
        result = result.index_add(0, samples, opinion * verdict.mediator_weight[samples, None])
    return result


class ClassTable(nn.Module):
    """For each class, its expert (``owner``) and its ``place`` among that expert's classes.

    ``owner`` is saved with the weights, so that experts are never loaded for the wrong classes.
    """

    owner: Tensor
    place: Tensor

    def __init__(self, groups: Sequence[Sequence[int]]) -> None:
        super().__init__()
        rows = sorted((c, i, at) for i, group in enumerate(groups) for at, c in enumerate(group))
        self.register_buffer("owner", torch.tensor([row[1] for row in rows]))
        self.register_buffer("place", torch.tensor([row[2] for row in rows]), persistent=False)

    def _load_from_state_dict(self, state_dict: dict, prefix: str, *args: Any) -> None:  # type: ignore[override]
        saved = state_dict.get(f"{prefix}owner", self.owner)
        if saved.tolist() != self.owner.tolist():
            raise InputError("The checkpoint and the config group the classes differently")
        super()._load_from_state_dict(state_dict, prefix, *args)
