"""Unlike experts alone and together, and gates against their mean. The same command resumes."""

import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from mmengine import ConfigDict
from mmengine.registry import init_default_scope
from mmseg.registry import MODELS
from torch import Tensor, nn

from mmseg_moe import load_model
from mmseg_moe.autoconfig.new_model import class_weights
from mmseg_moe.datasets.class_mapping import map_classes
from mmseg_moe.datasets.io.masks import IGNORE_INDEX
from mmseg_moe.datasets.transforms.resize import resize_labels
from mmseg_moe.evaluation.pixel_counts import count_pixels, summary
from mmseg_moe.layers import SoftmaxGate
from mmseg_moe.ops.arithmetic import bf16_autocast

from .data_sets import data_folder, indexed, labelled
from .record import Record, markdown
from .runs import parser_with_folders, trained

RESNET = "--backbone", "r18-fast", "--minutes", 4
# Beside the default model: a zoo name, or the options of another `train`.
PAIRS: dict[tuple[str, str], str | tuple] = {
    ("CamVid", "ResNet-18, 46 min"): "moe-spnet-plus_r18_camvid",
    ("CamVid-20", "ResNet-18, 4 min"): RESNET,
    ("facades", "ResNet-18, 4 min"): RESNET,
    ("potholes", "ResNet-18, 4 min"): RESNET,
    ("facades", "DINOv2-B"): "facades",
    ("potholes", "DINOv2-B"): "potholes",
}
SEEDS = (0, 1, 2)
STEPS = 150
CROP = 64
MAX_TRAINING_IMAGES = 24


class Answers(NamedTuple):
    """For one image: 1×2×K×h×w log-probabilities, both experts' last features, and the labels."""

    predictions: Tensor
    features: Tensor
    labels: Tensor


def joined(first: Any, second: Any, scale: float | None) -> Any:
    """The registered mixture, of two trained models. Its experts learn alone in any case."""
    one = first.config["model"]
    other = second.config["model"]
    taken = len(first.model.extract_feat(torch.zeros(1, 3, 112, 112)))
    places = [taken + at for at in other["decode_head"]["in_index"]]
    backbone = {"backbones": [one["backbone"], other["backbone"]], "scales": [None, scale]}
    head = {
        "experts": {"a": one["decode_head"], "b": {**other["decode_head"], "in_index": places}},
        "num_classes": len(first.classes),
    }
    parts = {
        "backbone": {"type": "SideBySide", **backbone},
        "decode_head": {"type": "UnlikeExpertsHead", **head},
    }
    model = MODELS.build(ConfigDict(one | parts)).eval()
    experts = model.decode_head.experts.values()
    for own, expert, source in zip(model.backbone.backbones, experts, (first, second), strict=True):
        own.load_state_dict(source.model.backbone.state_dict())
        expert.load_state_dict(source.model.decode_head.state_dict())
    return model


@torch.no_grad()
def ask(first: Any, model: Any, image: Path, labels: np.ndarray) -> Answers:
    pixels = first.prepare(image)[1]
    features = list[Tensor]()
    size = pixels.shape[:2]
    hooks = [
        expert.scores[0].register_forward_pre_hook(lambda _, inputs: features.append(inputs[0]))
        for expert in model.decode_head.experts.values()
    ]
    with bf16_autocast("cpu"):
        inputs = first.input.window(pixels, slice(0, size[0]), slice(0, size[1]), "cpu")
        predictions = torch.stack(model.decode_head.explain(model.extract_feat(inputs)).predictions)
    for hook in hooks:
        hook.remove()
    resized = [F.interpolate(x.float(), predictions.shape[3:], mode="bilinear") for x in features]
    labels = resize_labels(labels, min(size, labels.shape))
    return Answers(predictions.transpose(0, 1), torch.cat(resized, 1), torch.from_numpy(labels))


class Weights(nn.Module):
    """A temperature for each expert, or one for each of its classes and a bias."""

    def __init__(self, classes: int = 1) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.full((2, classes, 1, 1), 0.5))
        self.bias = nn.Parameter(torch.zeros(classes, 1, 1))

    def forward(self, predictions: Tensor, features: Tensor) -> Tensor:
        return (self.weight * predictions).sum(1) + self.bias


class PixelGate(nn.Module):
    def __init__(self, example: Answers, on_features: bool) -> None:
        super().__init__()
        width = example.features.shape[1] if on_features else 2 * example.predictions.shape[2]
        self.on_features = on_features
        self.gate = SoftmaxGate(width, 2)

    def forward(self, predictions: Tensor, features: Tensor) -> Tensor:
        weights = self.gate(features if self.on_features else predictions.flatten(1, 2).exp())
        return (weights[:, :, None] * predictions).sum(1)


GATES: dict[str, Callable[[Answers], nn.Module]] = {
    "Temperatures": lambda example: Weights(),
    "Weights by class": lambda example: Weights(example.predictions.shape[2]),
    "Prediction gate": partial(PixelGate, on_features=False),
    "Feature gate": partial(PixelGate, on_features=True),
}


def fitted(name: str, answers: list[Answers], weights: Tensor, seed: int) -> nn.Module:
    torch.manual_seed(seed)
    gate = GATES[name](answers[0])
    rng = np.random.default_rng(seed)
    optimizer = torch.optim.Adam(gate.parameters(), 1e-2 if isinstance(gate, Weights) else 3e-3)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, STEPS)
    for _ in range(STEPS):
        for at in rng.integers(len(answers), size=2):
            predictions, features, labels = answers[at]
            size = predictions.shape[3:]
            top, left = (rng.integers(max(side - CROP, 0) + 1) for side in size)
            part = np.s_[..., top : top + CROP, left : left + CROP]
            target = torch.from_numpy(resize_labels(labels.numpy(), size))[None][part].long()
            logits = gate(predictions[part], features[part])
            loss = F.cross_entropy(
                logits, target, weights, ignore_index=IGNORE_INDEX, reduction="sum"
            )
            (loss / CROP**2).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    return gate


@torch.no_grad()
def score(*folds: tuple[Callable[[Tensor, Tensor], Tensor], list[Answers]]) -> float:
    counts = []
    for combine, answers in folds:
        for predictions, features, labels in answers:
            logits = combine(predictions, features).contiguous(memory_format=torch.channels_last)
            guess = F.interpolate(logits, labels.shape, mode="bilinear").max(1).indices[0]
            counts.append(count_pixels(guess, labels, logits.shape[1], IGNORE_INDEX))
    return summary(np.sum(counts, 0))["mIoU"]


def measure(name: str, other: str | tuple, data_root: Path, work_dir: Path) -> dict:
    folder = data_folder(name, data_root, work_dir)
    data = indexed(folder)
    default = load_model(trained(name, folder, work_dir))
    peer = load_model(other if isinstance(other, str) else trained(name, folder, work_dir, *other))
    widths = {m: m.prepare(data.samples[0].sample.image)[1].shape[1] for m in (default, peer)}
    # The mixture's input is the larger of the two, and is fitted to the patches of a ViT.
    first, second = sorted(widths, key=lambda model: -widths[model] * (model is default or 0.9))
    scale = widths[second] / widths[first]
    model = joined(first, second, None if scale == 1 else scale)
    every = -(-len(data.splits["train"]) // MAX_TRAINING_IMAGES)
    train = [ask(first, model, *pair) for pair in list(labelled(data, "train"))[::every]]
    val = [ask(first, model, *pair) for pair in labelled(data, "val")]
    weights = torch.tensor(class_weights(map_classes(data.scan).pixels(data.splits["train"])))

    own = int(first is not default)
    result: dict = {
        "default": score((lambda predictions, _: predictions[:, own], val)),
        "other": score((lambda predictions, _: predictions[:, 1 - own], val)),
        "mean": score((Weights(), val)),
    }
    halves = val[: len(val) // 2], val[len(val) // 2 :]
    for gate in GATES:
        fit = partial(fitted, gate, weights=weights)
        result[gate] = [score((fit(train, seed=seed), val)) for seed in SEEDS]
        result[f"{gate}, out of fold"] = [
            score((fit(halves[0], seed=seed), halves[1]), (fit(halves[1], seed=seed), halves[0]))
            for seed in SEEDS
        ]
    return result


def main() -> None:
    parser = parser_with_folders(__doc__)
    parser.add_argument("--only", nargs="+", type=int, default=range(len(PAIRS)), help="from 0")
    args = parser.parse_args()
    record = Record("mixture")
    init_default_scope("mmseg")
    for name, second in (list(PAIRS)[at] for at in args.only):
        job = partial(measure, name, PAIRS[name, second], args.data_root, args.work_dir)
        record.once(job, data=name, second=second)
    rows = [row for name, second in PAIRS for row in record.find(data=name, second=second)]

    def gains(row: dict, gate: str) -> str:
        keys = gate, f"{gate}, out of fold"
        return " / ".join(f"{statistics.mean(row[key]) - row['mean']:+.1f}" for key in keys)

    header = ["Data", "Second expert", "Default alone", "Second alone", "Their mean", *GATES]
    table = [
        [row["data"], row["second"]]
        + [f"{row[key]:.1f}" for key in ("default", "other", "mean")]
        + [gains(row, gate) for gate in GATES]
        for row in rows
    ]
    print(markdown(header, table))


if __name__ == "__main__":
    main()
