"""`suggest`'s rule against random picks, from 10 labels to 40. The same command resumes.

It takes hundreds of models, so each is a linear layer on a frozen DINOv2's features.
"""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from mmseg_moe.autoconfig.new_model import class_weights
from mmseg_moe.datasets.class_mapping import map_classes
from mmseg_moe.datasets.index import DataOptions, DatasetIndex, scan
from mmseg_moe.datasets.io.masks import IGNORE_INDEX
from mmseg_moe.evaluation.pixel_counts import count_pixels, per_class
from mmseg_moe.inference.photo_choice import choose_photos, describe_photo
from mmseg_moe.models import DINOv2

from .data_sets import data_folder, labelled
from .record import Record, fill_in, markdown
from .runs import parser_with_folders

DATA = ("CamVid", "facades", "clothes")
SEEDS = range(100, 110)
FIRST = 10
TOTALS = (20, 27, 40)
MAX_IMAGES = {"train": 110, "val": 40}
SIDE = 280
GRID = SIDE // 14
STEPS = 100


class Split(NamedTuple):
    """Features of N×h×w×C, and a label for each patch."""

    features: Tensor
    labels: Tensor


@torch.no_grad()
def encode(index: DatasetIndex, split: str) -> Split:
    network = DINOv2(out_indices=(11,)).vit
    network.init_weights()
    features = []
    labels = []
    for path, mask in labelled(index, split):
        rgb = np.array(Image.open(path).convert("RGB").resize((SIDE, SIDE)), np.float32)
        features.append(network.compute((torch.from_numpy(rgb).permute(2, 0, 1)[None] - 115) / 58))
        labels.append(
            np.array(Image.fromarray(mask).resize((GRID, GRID), Image.Resampling.NEAREST))
        )
    return Split(torch.cat(features), torch.from_numpy(np.stack(labels)).long())


def fit(data: Split, chosen: np.ndarray, classes: int) -> nn.Module:
    is_labelled = data.labels[chosen] != IGNORE_INDEX
    features = data.features[chosen][is_labelled]
    labels = data.labels[chosen][is_labelled]
    weights = torch.tensor(class_weights(labels.bincount(minlength=classes).numpy()))
    torch.manual_seed(0)
    layer = nn.Linear(features.shape[1], classes)
    optimizer = torch.optim.AdamW(layer.parameters(), 5e-3, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.PolynomialLR(optimizer, STEPS)
    for _ in range(STEPS):
        batch = torch.randint(len(labels), (1024,))
        optimizer.zero_grad()
        F.cross_entropy(layer(features[batch]), labels[batch], weights).backward()
        optimizer.step()
        schedule.step()
    return layer.requires_grad_(False)


def measure(folder: Path) -> dict:
    index = scan(folder, DataOptions())
    classes = len(map_classes(index).classes)
    for split, limit in MAX_IMAGES.items():
        samples = index.splits[split]
        count = min(limit, len(samples))
        index.splits[split] = [samples[n * len(samples) // count] for n in range(count)]
    train = encode(index, "train")
    val = encode(index, "val")

    def score(chosen: np.ndarray) -> float:
        predicted = fit(train, chosen, classes)(val.features).argmax(3)
        counts = count_pixels(predicted, val.labels, classes, IGNORE_INDEX)
        return round(float(per_class(counts)["IoU"][counts[2] > 0].mean()), 2)

    scores: dict[str, list] = {"random": [], "suggest": []}
    for seed in SEEDS:
        first, pool = np.split(np.random.default_rng(seed).permutation(len(train.labels)), [FIRST])
        confidence, labels = fit(train, first, classes)(train.features[pool]).softmax(3).max(3)
        thumbnails = [index.splits["train"][number].thumbnail for number in pool]
        pairs = zip(labels.byte().numpy(), thumbnails, strict=True)
        descriptors = np.stack([describe_photo(*pair, classes) for pair in pairs])
        doubts = 1 - confidence.mean((1, 2)).numpy()
        suggested = pool[choose_photos(doubts, descriptors, max(TOTALS) - FIRST)]
        for rule, order in (("random", pool), ("suggest", suggested)):
            scores[rule].append([score(np.concatenate([first, order])[:n]) for n in TOTALS])
    return scores


def main() -> None:
    args = parser_with_folders(__doc__).parse_args()
    record = Record("suggestions")
    rows = []
    for name in DATA:
        row = record.once(
            partial(measure, data_folder(name, args.data_root, args.work_dir)), data=name
        )
        random = np.array(row["random"])
        gains = np.array(row["suggest"]) - random
        cells = (
            f"{a.mean():.1f}, {b.mean():+.1f} ± {b.std(ddof=1):.1f}"
            for a, b in zip(random.T, gains.T, strict=True)
        )
        rows.append([name, *cells])
    fill_in(
        "results.md", {"suggestions": markdown(["Data", *(f"{n} labels" for n in TOTALS)], rows)}
    )


if __name__ == "__main__":
    main()
