"""`predict` against MMSegInferencer: the same weights; a mask and an overlay for each image."""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from mmengine import Config
from mmseg.apis import MMSegInferencer
from PIL import Image

from mmseg_moe import load_model
from mmseg_moe.checkpoint import locate_checkpoint
from mmseg_moe.deploy.publish import mmseg_config

from .measure import hardware


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="a folder of photos")
    parser.add_argument("--model", default="moe-spnet-plus_r18_camvid")
    parser.add_argument("--count", type=int, default=200)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    files = sorted(map(str, args.images.iterdir()))[: args.count]
    model = load_model(args.model)
    cfg = Config(mmseg_config(model.config))
    del cfg.test_dataloader.dataset.pipeline[1]  # or it would read each file twice
    host = MMSegInferencer(cfg, str(locate_checkpoint(args.model)), model.classes, model.palette)
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        theirs = host(files, out_dir=f"{folder}/host")["predictions"]
        middle = time.perf_counter()
        model.write_results(files, f"{folder}/ours")
        times = middle - start, time.perf_counter() - middle
        ours = [np.asarray(Image.open(f"{folder}/ours/masks/{Path(f).stem}.png")) for f in files]
    same = np.mean([np.mean(a == b) for a, b in zip(ours, theirs, strict=True)])
    print(f"\n{hardware()}\n{len(files)} images, {args.model}")
    print(f"MMSegInferencer {times[0]:.1f} s, predict {times[1]:.1f} s: {times[0] / times[1]:.1f}×")
    print(f"{same:.2%} of pixels are the same")


if __name__ == "__main__":
    main()
