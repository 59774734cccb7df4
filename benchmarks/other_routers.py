"""Rivals of the router at one share: a limit on doubt, a learnt gate, and a head tuned on both."""

import argparse
import copy
import warnings
from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
import torch.nn.functional as F
from mmengine.registry import init_default_scope
from torch import Tensor, nn

from mmseg_moe import load_model
from mmseg_moe.datasets.labelled_folder import evenly_spaced
from mmseg_moe.inference.predictor import Predictor
from mmseg_moe.models import UncertaintyRouter
from mmseg_moe.ops import upsample_cross_entropy

from .routing import Labelled, labelled_images, score

TRAINING_IMAGES = 24
STEPS = 120


def cell_features(logits: Tensor, grid: Sequence[int]) -> Tensor:
    """Each cell's doubt, and then its entropy and its mean probabilities."""
    probabilities = logits.float().softmax(1)
    doubt = 1 - probabilities.amax(1, keepdim=True)
    entropy = torch.special.entr(probabilities).sum(1, keepdim=True)
    return F.adaptive_avg_pool2d(torch.cat([doubt, entropy, probabilities], 1), (grid[0], grid[1]))


class RivalRouter(UncertaintyRouter):
    """Takes the cells of highest merit: a share of them, or those above a limit."""

    def __init__(self, merit: Callable[[Tensor], Tensor], limit: float | None = None) -> None:
        super().__init__()
        self.merit = merit
        self.limit = limit
        self.seen: list[Tensor] = []

    def forward(self, logits: Tensor, grid: Sequence[int]) -> tuple[Tensor, Tensor]:
        self.seen.append(cell_features(logits, grid))
        merits = self.merit(self.seen[-1]).flatten(1).float()
        count = round(self.share * merits.shape[1])
        if self.limit is not None:
            count = int((merits > self.limit).sum().clamp(1, merits.shape[1] - 1))
        order = merits.argsort(1, descending=True)
        return order[:, :count], order[:, count:]


def doubt_of(features: Tensor) -> Tensor:
    return features[:, :1]


def predictions(model: Predictor, images: Labelled, share: float) -> list[Tensor]:
    model.model.router.given_share = share
    return [torch.from_numpy(model(path)).long() for path, _ in images]


def learn_gate(model: Predictor, images: Labelled, features: list[Tensor]) -> nn.Module:
    """It learns where a close look changes the answer, with rare classes weighing more."""
    coarse, full = (predictions(model, images, share) for share in (0, 1))
    pixels = sum(labels.flatten().bincount(minlength=len(model.classes)) for labels in full)
    weights = torch.as_tensor(pixels).clamp(min=1000) ** -0.5
    targets = []
    for before, after, cells in zip(coarse, full, features, strict=True):
        change = (before != after) * (weights[before] + weights[after])
        targets.append(F.adaptive_avg_pool2d(change[None, None], (cells.shape[2], cells.shape[3])))
    unit = torch.cat([target.flatten() for target in targets]).std()
    first = nn.Conv2d(features[0].shape[1], 16, 3, padding=1)
    gate = nn.Sequential(first, nn.ReLU(), nn.Conv2d(16, 1, 1))
    optimizer = torch.optim.AdamW(gate.parameters(), 1e-2)
    for _ in range(STEPS):
        for cells, target in zip(features, targets, strict=True):
            F.mse_loss(gate(cells), target / unit).backward()
        optimizer.step()
        optimizer.zero_grad()
    return gate


def tune_head(model: Predictor, images: Labelled, shares: Sequence[float]) -> None:
    """Train the head on features at each of these shares in turn."""
    network = model.model
    stored = []
    for image, share in product(images, shares):
        with patch.object(
            network.decode_head, "forward", wraps=network.decode_head.forward
        ) as head:
            predictions(model, [image], share)
        stored.append((head.call_args[0][0], image[1].long()))
    optimizer = torch.optim.AdamW(network.decode_head.parameters(), 1e-4)
    for number in np.random.default_rng(0).integers(len(stored), size=STEPS):
        maps, labels = stored[number]
        with model.arithmetic():
            logits = network.decode_head(maps)
        upsample_cross_entropy(logits.float(), labels[None]).backward()
        optimizer.step()
        optimizer.zero_grad()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["streets-fast", "facades", "potholes"])
    parser.add_argument("--data-root", type=Path, required=True)
    parser.add_argument("--share", type=float, default=0.2)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    init_default_scope("mmseg")
    torch.manual_seed(0)
    for name in args.names:
        model = load_model(name, detail=1)
        network = model.model
        train = evenly_spaced(labelled_images(name, args.data_root, "train"), TRAINING_IMAGES)
        val = evenly_spaced(labelled_images(name, args.data_root), 34)
        score(name, model, val, args.share, "ours")
        ours = network.router
        network.router = RivalRouter(doubt_of)
        predictions(model, train, args.share)
        features = network.router.seen
        doubts = torch.cat([doubt_of(cells).flatten() for cells in features])
        gate = learn_gate(model, train, features)
        network.router = RivalRouter(gate)
        score(name, model, val, args.share, "a learnt gate")
        limit = float(doubts.quantile(1 - args.share))
        network.router = RivalRouter(doubt_of, limit)
        score(name, model, val, args.share, "a limit on doubt")
        taken = [float((doubt_of(cells) > limit).float().mean()) for cells in network.router.seen]
        print(f"The limit took {np.mean(taken):.0%} of the cells")
        network.router = ours
        weights = copy.deepcopy(network.decode_head.state_dict())
        for note, shares in (("tuned on all cells", [1]), ("tuned on both", [1, args.share])):
            network.decode_head.load_state_dict(weights)
            tune_head(model, train, shares)
            score(name, model, val, args.share, note)


if __name__ == "__main__":
    main()
