"""Each zoo model's mIoU and time at each share, on its validation images; and int8's mIoU."""

import argparse
import json
import time
import warnings
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from mmengine.registry import init_default_scope
from mmseg.registry import DATASETS

from mmseg_moe import load_model
from mmseg_moe.apis.arguments import load_config
from mmseg_moe.datasets.labelled_folder import evenly_spaced
from mmseg_moe.engine.hooks.detail import SHARES, is_as_good
from mmseg_moe.evaluation.pixel_counts import count_pixels, per_class, summary
from mmseg_moe.evaluation.score import Score
from mmseg_moe.inference.predictor import Predictor
from mmseg_moe.utils.config import dataset_configs

from .zoo import MODELS, ON_VOC

Labelled = list[tuple[str, torch.Tensor]]


def labelled_images(name: str, data_root: Path, split: str = "val") -> Labelled:
    cfg = load_config(f"zoo/{name.replace('-', '_')}", data_root=data_root / MODELS[name].data)
    settings = next(dataset_configs(cfg, (split,)))
    dataset = DATASETS.build({**settings, "pipeline": cfg.val_dataloader.dataset.pipeline})
    samples = (dataset[number]["data_samples"] for number in range(len(dataset)))
    return [(sample.img_path, sample.gt_sem_seg.data[0].byte()) for sample in samples]


def score(name: str, model: Predictor, images: Labelled, share: float, note: str = "") -> Score:
    model.model.router.given_share = share
    counts = []
    seconds = []
    for path, labels in images:
        start = time.perf_counter()
        predicted = torch.from_numpy(model(path))
        seconds.append(time.perf_counter() - start)
        counts.append(count_pixels(predicted, labels, len(model.classes), 255))
    totals = np.sum(counts, 0)
    row = dict(model=name, note=note, share=share, images=len(images), **summary(totals))
    print(json.dumps({**row, "seconds": round(np.median(seconds), 3)}), flush=True)
    ious = np.nan_to_num(per_class(totals)["IoU"])
    return Score(
        summary(totals),
        classes={str(label): {"IoU": iou} for label, iou in enumerate(ious)},
        images={
            str(number): {"counts": {str(label): row for label, row in enumerate(image.T)}}
            for number, image in enumerate(counts)
        },
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[name for name in MODELS if name not in ON_VOC])
    parser.add_argument("--data-root", type=Path, required=True)
    parser.add_argument("--shares", type=float, nargs="+", default=SHARES)
    parser.add_argument("--images", type=int, help="take only this many, evenly spaced")
    parser.add_argument("--int8", action="store_true", help="score each share in int8 too")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    init_default_scope("mmseg")
    for name in args.names:
        model = load_model(name, detail=1)
        images = evenly_spaced(labelled_images(name, args.data_root), args.images)
        full = score(name, model, images, 1.0)
        for share in args.shares:
            print("As good:", is_as_good(full, score(name, model, images, share)))
            if args.int8:
                with patch("mmseg_moe.ops.arithmetic.supports_bf16", return_value=False):
                    score(name, model, images, share, "int8")


if __name__ == "__main__":
    main()
