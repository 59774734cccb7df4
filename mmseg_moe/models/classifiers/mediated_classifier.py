import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from mmengine import Config
from mmengine.model import BaseModel
from mmengine.structures import BaseDataElement
from mmseg.registry import MODELS
from torch import Tensor, nn

from mmseg_moe.layers import Role, Roles
from mmseg_moe.layers.mediation import (
    MEDIATOR_WEIGHT,
    ClassTable,
    MediationWeights,
    class_groups,
    mediate,
    weigh_experts,
)
from mmseg_moe.utils.config import dataset_configs

from ..backbones.vgg_and_caffenet import layers_of
from .hierarchy import read_hierarchy

PHASES = ("mediator", "experts", "confidence")
# An expert's share of a batch can be a single image. Below this, it uses its running statistics.
FEWEST_FOR_BATCH_NORM = 6


class Branch(nn.Module):
    """A private copy of the layers above the shared ones, cut where confidence is measured."""

    def __init__(self, layers: list[nn.Module], cut: int, width: int, outputs: int) -> None:
        super().__init__()
        self.early = copy.deepcopy(nn.Sequential(*layers[:cut]))
        self.late = copy.deepcopy(nn.Sequential(*layers[cut:]))
        self.score = nn.Linear(width, outputs)

    def finish(self, early_features: Tensor) -> Tensor:
        return self.score(self.late(early_features).mean((2, 3)))

    def forward(self, shared_features: Tensor) -> Tensor:
        return self.finish(self.early(shared_features))

    def use_batch_statistics(self, use: bool) -> None:
        for module in self.modules():
            if isinstance(module, nn.BatchNorm2d):  # not SyncBN: ranks run different experts
                module.training = use

    @torch.no_grad()
    def start_from(self, source: "Branch", classes: Sequence[int] | None = None) -> None:
        self.early.load_state_dict(source.early.state_dict())
        self.late.load_state_dict(source.late.state_dict())
        if classes is not None:
            self.score.weight.copy_(source.score.weight[list(classes)])
            self.score.bias.copy_(source.score.bias[list(classes)])


@MODELS.register_module()
class MediatedClassifier(BaseModel):
    """Mediated Experts: an expert for each superclass, stopped early, with a mediator for ties.

    ``mode='tensor'`` gives class probabilities. ``MediatedPhaseHook`` steps through the training.

    It takes B×3×H×W images, and gives B×K.

    Args:
        backbone: A ``ResNet`` (five layers: the stem and four stages) or a ``CaffeNet``.
        superclasses: Each superclass's class names, or a JSON file of them.
        classes: The names in id order. By default they are sorted, as their folders are.
        shared_layers: k, how many layers all networks share.
        confidence_layer: The layer, counted from 1, whose output the confidence modules read.
        threshold: T in Eq. 1. It can be set at any time.
        mediator_weight: 0 is the paper's unmediated model.
        variant: ``'mediated'``; ``'single'``, the plain network; or ``'branching'``, where a
            network of its own picks one expert (§3.1).
        frozen_experts: In incremental learning, how many of the experts are old. They and the
            shared layers do not change.
        data_preprocessor, init_cfg: As in mmengine's ``BaseModel``.
    """

    NAME_ARGUMENTS = ("classes", "superclasses")

    @staticmethod
    def settle(own: dict, cfg: Config) -> None:
        name = own["superclasses"]
        if isinstance(name, str):
            beside_data = Path(next(dataset_configs(cfg)).data_root, name)
            own["superclasses"] = read_hierarchy(name if Path(name).is_file() else beside_data)
        # An extended model has its new classes last, not where their folders sort.
        order = list(cfg.get("class_order") or ())
        if set(order) == {name for members in own["superclasses"].values() for name in members}:
            own["classes"] = order
            if order != sorted(order):
                for dataset in dataset_configs(cfg):
                    dataset.metainfo = {"classes": order}

    def __init__(
        self,
        backbone: dict,
        superclasses: Mapping[str, Sequence[str]] | str,
        *,
        classes: Sequence[str] | None = None,
        shared_layers: int = 3,
        confidence_layer: int = 4,
        threshold: float = 4.0,
        mediator_weight: float = MEDIATOR_WEIGHT,
        variant: str = "mediated",
        frozen_experts: int = 0,
        data_preprocessor: dict | None = None,
        init_cfg: dict | None = None,
    ) -> None:
        super().__init__(data_preprocessor, init_cfg)
        if variant not in ("mediated", "single", "branching"):
            raise ValueError(
                f"variant must be 'mediated', 'single' or 'branching', not {variant!r}"
            )
        if isinstance(superclasses, str):
            superclasses = read_hierarchy(superclasses)
        self.classes = list(classes or sorted({c for cs in superclasses.values() for c in cs}))
        named_groups = class_groups(superclasses, self.classes)
        self.names = list(named_groups)
        self.groups = list(named_groups.values())
        self.threshold = threshold
        self.mediator_weight = mediator_weight
        self.variant = variant
        self.frozen_experts = frozen_experts
        self.phase = PHASES[0]
        self.table = ClassTable(self.groups)

        network = MODELS.build(backbone).to(memory_format=torch.channels_last)
        layers, widths = layers_of(network)
        if not 0 <= shared_layers <= confidence_layer <= len(layers) or confidence_layer < 1:
            raise ValueError(
                f"Need shared_layers <= confidence_layer, from 1 to {len(layers)}; "
                f"got {shared_layers} and {confidence_layer}"
            )

        def branch(outputs: int) -> Branch:
            cut = confidence_layer - shared_layers
            return Branch(layers[shared_layers:], cut, widths[-1], outputs)

        self.shared = nn.Sequential(*layers[:shared_layers])
        self.mediator = branch(len(self.classes))
        groups = [] if variant == "single" else self.groups
        self.experts: Any = nn.ModuleList(branch(len(group)) for group in groups)
        self.router = branch(len(groups)) if variant == "branching" else None
        self.confidences = nn.ModuleList(
            nn.Linear(widths[confidence_layer - 1], len(groups))
            for _ in (groups if variant == "mediated" else ())
        )
        # From zero, each module's outputs keep a mean of zero, so that their scores compare.
        for parameter in self.confidences.parameters():
            nn.init.zeros_(parameter)
        # Outside the module tree, since it holds the same layers: it only takes initial weights.
        self.initialised_apart = [network]

    def roles(self) -> Roles:
        branches = [self.mediator, *self.experts, *filter(None, [self.router])]
        return {
            Role.SCORE: [*(branch.score for branch in branches), self.confidences, self.table],
            Role.EXPERT: [self.experts, self.confidences],
            Role.MEDIATION: [self.confidences, self.mediator.score, self.table],
        }

    def init_weights(self) -> None:
        if self.is_init:
            return
        network = self.initialised_apart.pop().to(self.table.owner.device)
        network.init_weights()
        private = layers_of(network)[0][len(self.shared) :]
        for layer, source in zip([*self.mediator.early, *self.mediator.late], private, strict=True):
            layer.load_state_dict(source.state_dict())
        self._is_init = True

    def enter_phase(self, phase: str, *, first_step: bool) -> None:
        self.phase = phase
        if first_step and phase == "experts":
            for index in range(self.frozen_experts, len(self.experts)):
                self.experts[index].start_from(self.mediator, self.groups[index])
        if first_step and phase == "confidence" and self.router is not None:
            self.router.start_from(self.mediator)
        self.train(self.training)

    def train(self, mode: bool = True) -> "MediatedClassifier":
        """Only what the phase trains may update its statistics or drop units."""
        super().train(False)
        self.training = mode
        if self.phase == "mediator":
            self.mediator.train(mode)
            self.shared.train(mode and not self.frozen_experts)
        elif self.phase == "experts":
            for module in self.experts.modules():  # `loss` decides about norms, batch by batch
                module.training = mode and isinstance(module, nn.Dropout)
        elif self.router is not None:
            self.router.train(mode)
        return self

    def extract_shared(self, images: Tensor) -> Tensor:
        return self.shared(images.contiguous(memory_format=torch.channels_last))

    def scores(self, shared: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Each expert's own component of its confidence module, and its early features."""
        early = [expert.early(shared) for expert in self.experts]
        own = [self.confidences[i](x.mean((2, 3)))[:, i] for i, x in enumerate(early)]
        return torch.stack(own, 1), early

    def classify(self, images: Tensor) -> tuple[Tensor, MediationWeights | None]:
        """B×K probabilities, and who was heard."""
        shared = self.extract_shared(images)
        if self.variant == "single":
            return self.mediator(shared).float().softmax(1), None
        if self.router is None:
            scores, early = self.scores(shared)
            verdict = weigh_experts(scores, self.threshold, self.mediator_weight)
        else:
            verdict = weigh_experts(self.router(shared), 0)

        def run_expert(index: int, samples: Tensor) -> Tensor:
            expert = self.experts[index]
            return expert(shared[samples]) if self.router else expert.finish(early[index][samples])

        result = mediate(verdict, self.groups, run_expert, lambda s: self.mediator(shared[s]))
        return result, verdict

    def loss(self, images: Tensor, labels: Tensor) -> dict[str, Tensor]:
        trains_shared = self.phase == "mediator" and not self.frozen_experts
        with torch.set_grad_enabled(trains_shared and torch.is_grad_enabled()):
            shared = self.extract_shared(images)
        owners = self.table.owner[labels]
        if self.phase == "mediator":
            return {"loss_mediator": F.cross_entropy(self.mediator(shared), labels)}
        if self.phase == "experts":
            total = 0 * self.experts[-1].score.bias.sum()  # a batch may hold only old classes
            for index in range(self.frozen_experts, len(self.experts)):
                own = owners == index
                if own.any():
                    has_enough = int(own.sum()) >= FEWEST_FOR_BATCH_NORM
                    self.experts[index].use_batch_statistics(self.training and has_enough)
                    logits = self.experts[index](shared[own])
                    places = self.table.place[labels[own]]
                    total = total + F.cross_entropy(logits, places, reduction="sum")
            return {"loss_experts": total / len(labels)}
        if self.router is not None:
            return {"loss_router": F.cross_entropy(self.router(shared), owners)}
        with torch.no_grad():
            pooled = [expert.early(shared).mean((2, 3)) for expert in self.experts]
        pairs = zip(self.confidences, pooled, strict=True)
        terms = [F.cross_entropy(confidence(x), owners) for confidence, x in pairs]
        return {"loss_confidence": torch.stack(terms).mean()}

    def forward(
        self, inputs: Tensor, data_samples: list | None = None, mode: str = "tensor"
    ) -> Tensor | dict | list:
        if mode == "loss":
            labels = [sample.gt_label for sample in data_samples or ()]
            return self.loss(inputs, torch.tensor(labels, device=inputs.device))
        probabilities, verdict = self.classify(inputs)
        if mode == "tensor":
            return probabilities
        if mode != "predict":
            raise ValueError(f"mode must be 'tensor', 'predict' or 'loss', got {mode!r}")
        samples = data_samples or [BaseDataElement() for _ in inputs]
        for index, sample in enumerate(samples):
            sample.pred_score = probabilities[index]
            sample.pred_label = int(probabilities[index].argmax())
            if verdict is not None:
                sample.alive = verdict.alive[index]
                if "gt_label" in sample:
                    sample.true_expert = int(self.table.owner[sample.gt_label])
        return samples
