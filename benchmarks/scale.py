"""Large inputs: an 8000×6000 image at 150 classes, and a data set of 20,000 pairs."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from mmengine.registry import init_default_scope
from mmseg.registry import MODELS
from PIL import Image

from mmseg_moe.data import SceneDataset
from mmseg_moe.data.check import check_dataset
from mmseg_moe.data.drawn_scenes import CLASSES, draw_scene
from mmseg_moe.inference import Predictor
from mmseg_moe.inference.publish import publish
from mmseg_moe.training.flags import load_config
from mmseg_moe.weights.stored_config import inference_parts

from .measure import hardware, peak_megabytes, seconds


def large_image(folder: Path) -> None:
    """The whole ``predict`` command at full resolution, with an untrained r18 MoE-SPNet."""
    cfg = load_config("moe_spnet/r18_camvid", options={"model.decode_head.num_classes": 150})
    parts = inference_parts(cfg.to_dict())
    meta = {"classes": [f"class {index}" for index in range(150)]}
    model = publish(Predictor(MODELS.build(parts["model"]), parts, meta), folder)
    scene = Image.fromarray(draw_scene(np.random.default_rng(0), 512)[0])
    scene.resize((8000, 6000)).save(folder / "large.jpg")
    command = ["-m", "mmseg_moe", "predict", model, folder / "large.jpg", "--out", folder / "out"]
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, command)])
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    peak = usage.ru_maxrss * 1024 / 1e9
    print(f"8000×6000, 150 classes: {time.perf_counter() - start:.0f} s, {peak:.2f} GB at the peak")


def many_pairs(folder: Path) -> None:
    os.environ["XDG_CACHE_HOME"] = str(folder / "cache")
    image, mask = draw_scene(np.random.default_rng(0), 480)
    Image.fromarray(image).save(folder / "image.jpg")
    Image.fromarray(mask).save(folder / "mask.png")
    for count in (2_000, 20_000):
        root = folder / str(count)
        for source in (folder / "image.jpg", folder / "mask.png"):
            (root / source.stem).mkdir(parents=True)
            for index in range(count):
                shutil.copyfile(source, root / source.stem / f"{index}{source.suffix}")
        dataset = SceneDataset(
            data_root=str(root),
            data_prefix={"img_path": "image", "seg_map_path": "mask"},
            metainfo={"classes": CLASSES},
            lazy_init=True,
        )
        check = partial(check_dataset, dataset)
        start = time.perf_counter()
        memory = peak_megabytes(check)
        first = time.perf_counter() - start
        later = seconds({"": check}, "cpu", 1)[""]
        print(f"{count} pairs of 480²: {first:.1f} s, +{memory:.0f} MB; later starts {later:.2f} s")


def main() -> None:
    parts = {"image": large_image, "pairs": many_pairs}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    names = parser.parse_args().only
    init_default_scope("mmseg")
    print(hardware())
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
