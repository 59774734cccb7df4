"""Large inputs: an 8000×6000 image at 150 classes, and a COCO export of 20,000 images."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from mmengine.registry import init_default_scope
from mmseg.registry import MODELS
from PIL import Image

from mmseg_moe.apis.arguments import load_config
from mmseg_moe.checkpoint.stored_config import inference_config
from mmseg_moe.datasets.synthetic import draw_scene
from mmseg_moe.deploy.publish import publish
from mmseg_moe.inference.predictor import Predictor

from .measure import hardware
from .runs import command


def large_image(folder: Path) -> None:
    """The whole ``predict`` command at full resolution, with an untrained r18 MoE-SPNet."""
    cfg = load_config("moe_spnet/r18_camvid", cfg_options={"model.decode_head.num_classes": 150})
    parts = inference_config(cfg.to_dict())
    parts["test_pipeline"] = [step for step in parts["test_pipeline"] if step["type"] != "Resize"]
    meta = {"classes": [f"class {index}" for index in range(150)]}
    model = publish(Predictor(MODELS.build(parts["model"]), parts, meta), folder)
    scene = Image.fromarray(draw_scene(np.random.default_rng(0), 512)[0])
    scene.resize((8000, 6000)).save(folder / "large.jpg")
    run = command("predict", model, folder / "large.jpg", "--out", folder / "out")
    print(f"8000×6000, 150 classes: {run['seconds']} s, {run['GB']} GB at the peak")


def many_images(folder: Path) -> None:
    """The whole ``check`` command, on distinct images of 160², each with five polygons."""
    rng = np.random.default_rng(0)
    turns = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    for count in (2_000, 20_000):
        root = folder / str(count)
        root.mkdir()
        images = []
        annotations = list[dict]()
        for index in range(count):
            picture = Image.fromarray(rng.integers(256, size=(10, 10, 3), dtype=np.uint8))
            picture.resize((160, 160)).save(root / f"{index}.jpg")
            images.append({"id": index, "file_name": f"{index}.jpg", "height": 160, "width": 160})
            for category in range(5):
                ring = (
                    rng.uniform(30, 130, 2)
                    + rng.uniform(9, 30, (24, 1)) * np.c_[np.cos(turns), np.sin(turns)]
                )
                shape = {"category_id": category, "segmentation": [ring.round(1).ravel().tolist()]}
                annotations.append({"id": len(annotations), "image_id": index, **shape})
        categories = [{"id": index, "name": name} for index, name in enumerate("abcde")]
        content = {"images": images, "annotations": annotations, "categories": categories}
        (root / "labels.json").write_text(json.dumps(content))
        for name in ("first", "second"):
            run = command("check", root, cache=folder / "cache")
            print(f"{count} images, {name} time: {run['seconds']} s, {run['GB']} GB at the peak")


def main() -> None:
    parts = {"image": large_image, "coco": many_images}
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
