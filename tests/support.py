"""What several test files share."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine import ConfigDict
from mmengine.structures import PixelData
from mmseg.registry import MODELS
from mmseg.structures import SegDataSample
from PIL import Image
from safetensors.torch import save_file

from mmseg_moe.apis.arguments import load_config
from mmseg_moe.datasets.bands import odd_images
from mmseg_moe.datasets.class_mapping import map_classes
from mmseg_moe.datasets.folder_scan import DataOptions, FolderScan
from mmseg_moe.datasets.index import index_folder
from mmseg_moe.datasets.io.images import read_raster
from mmseg_moe.datasets.problems import raise_problems
from mmseg_moe.datasets.provenance import Provenance
from mmseg_moe.datasets.splitting import split_for_training
from mmseg_moe.datasets.synthetic import CLASSES, PALETTE
from mmseg_moe.engine.runner import build_runner
from mmseg_moe.layers import Gate
from mmseg_moe.layers.vision_transformer import VisionTransformer
from mmseg_moe.utils.config import dataset_configs
from mmseg_moe_entry import main

REPO = Path(__file__).resolve().parents[1]
TINY_RESNET = dict(type="ResNet", depth=18, stem_channels=4, base_channels=4)
WIDTHS = (4, 8, 16, 32)
HEADS = {
    "moe": dict(type="MoESPHead", in_channels=16, in_index=2, dilations=(1, 2, 3)),
    "cf": dict(
        type="MoESPHead", in_channels=16, in_index=2, gate="common_features", gate_channels=8
    ),
    "ef": dict(
        type="MoESPHead", in_channels=16, in_index=2, gate="expert_features", gate_channels=8
    ),
    "aspp": dict(type="MoESPHead", in_channels=16, in_index=2, gate=None),
    "ahfa": dict(type="AHFAHead", in_channels=[8, 16, 32], in_index=[1, 2, 3]),
    "fcn": dict(type="AHFAHead", in_channels=[16, 32], in_index=[2, 3], adaptive=False),
    "plus": dict(
        type="MoESPPlusHead",
        in_channels=[4, 8, 16],
        in_index=[0, 1, 2],
        skip_channels=8,
        reduce_channels=8,
    ),
    "folds": dict(
        type="FoldExpertsHead", folds=2, in_channels=[2, 16], in_index=[0, 2], skip_channels=8
    ),
    "mediated": dict(type="MediatedHead", in_channels=16, in_index=2, late_channels=8),
    "unlike": dict(type="UnlikeExpertsHead", gate="prediction"),
    "extended": dict(type="ExtendedHead"),
}


def head_config(name, num_classes=5, **changes):
    config = dict(HEADS[name], channels=8, num_classes=num_classes, dropout_ratio=0.0)
    if name == "mediated":
        classes = list(range(num_classes))
        config["groups"] = dict(even=classes[::2], odd=classes[1::2])
    if name == "unlike":
        config["experts"] = dict(
            fine=head_config("plus", num_classes), coarse=head_config("aspp", num_classes)
        )
    if name == "extended":
        config.update(
            base=head_config("ahfa", num_classes - 1),
            expert=head_config("plus"),
            claims=[1, num_classes - 1],
        )
    if name in ("unlike", "extended"):
        del config["channels"]
    return {**config, **changes}


def open_gates(model):
    """Give the parts that start at zero some weights, as training would."""
    for name, module in model.named_modules():
        if isinstance(module, Gate) or name.endswith(("score", "scores", "confidences")):
            for parameter in module.parameters():
                torch.nn.init.normal_(parameter, std=0.3)
    return model


def build_head(name, **changes):
    return open_gates(MODELS.build(head_config(name, **changes)))


def build_segmentor(head, type="LeanEncoderDecoder", **changes):
    preprocessor = dict(type="SegDataPreProcessor", size_divisor=1)
    config = dict(backbone=TINY_RESNET, decode_head=head, data_preprocessor=preprocessor)
    config = {"type": type, "test_cfg": dict(mode="whole"), **config, **changes}
    return open_gates(MODELS.build(ConfigDict(config)))


def features(batch=2, height=37, width=45):
    return [
        torch.randn(batch, channels, -(-height // channels), -(-width // channels))
        for channels in WIDTHS  # each level's stride equals its width
    ]


def labelled(batch=2, height=37, width=45, classes=5):
    labels = torch.randint(classes, (batch, height, width))
    labels[:, : height // 5] = 255
    return labels, [SegDataSample(gt_sem_seg=PixelData(data=label[None])) for label in labels]


def total(losses):
    return sum(value for name, value in losses.items() if "loss" in name)


def tiny_config(data_root, work_dir, steps=8, **options):
    """The demo's config, smaller and in fp32. In ``options``, ``__`` stands for a dot."""
    changes = {
        "model.backbone": dict(stem_channels=4, base_channels=4),
        "model.decode_head": dict(in_channels=8, channels=8, gate_channels=4, num_classes=5),
        "optim_wrapper.type": "OptimWrapper",
        "train_dataloader": dict(batch_size=2, num_workers=0),
    }
    cfg = load_config(
        "_base_/demo.py",
        data_root=data_root,
        work_dir=work_dir,
        cfg_options=changes,
        max_iters=steps,
    )
    for dataset in dataset_configs(cfg):
        dataset.metainfo = dict(classes=CLASSES, palette=PALETTE)
    cfg.default_hooks.checkpoint.interval = cfg.train_cfg.val_interval = steps
    cfg.log_level, cfg.default_hooks.report = "ERROR", None
    cfg.merge_from_dict({key.replace("__", "."): value for key, value in options.items()})
    return cfg


def train(cfg):
    runner = build_runner(cfg)
    runner.train()
    return runner


def plan_as_on(device, monkeypatch):
    """The plan is this device's. The run still takes whatever device there is."""
    for module in ("batch_size", "builder", "model_specs", "new_model", "time_budget"):
        monkeypatch.setattr(f"mmseg_moe.autoconfig.{module}.get_device", lambda: device)


def scanned(root="data", strict=True, folds=(), **options):
    """The index that `train` builds. ``strict`` raises its problems. ``folds=None`` holds out."""
    index = index_folder(FolderScan(root, DataOptions(**options)))
    split_for_training(index, Provenance(), folds)
    if strict:
        raise_problems(index.problems + odd_images(index))
        map_classes(index.scan)
    return index


def save(path, pixels, **options):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(pixels) if isinstance(pixels, np.ndarray) else pixels).save(path, **options)
    return path


def noise(height=12, width=16, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), dtype=np.uint8)


def run(*command, check=True, **env):
    env = {**os.environ, "PYTHON": sys.executable, "OMP_NUM_THREADS": "1", **env}
    if "PYTHONPATH" in os.environ:  # MMSeg may be installed there
        env["PYTHONPATH"] += os.pathsep + os.environ["PYTHONPATH"]
    result = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=env, timeout=600
    )
    assert not check or result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result


def real_data(name):
    """A public data set below ``$MMSEG_MOE_DATA``."""
    root = os.environ.get("MMSEG_MOE_DATA")
    if not root or not Path(root, name).exists():
        pytest.skip(f"$MMSEG_MOE_DATA/{name} is absent")
    return Path(root, name)


TINY_VIT = dict(width=16, depth=4, heads=2, grid=5)


def cli(line, *more):
    return main([*line.split(), *map(str, more)])


def tiny_dinov2(folder):
    """A random DINOv2 in the Hub's layout."""
    folder = Path(folder)
    folder.mkdir(parents=True)
    torch.manual_seed(1)
    save_file(VisionTransformer(**TINY_VIT).state_dict(), folder / "model.safetensors")
    settings = dict(model_type="dinov2", patch_size=14, image_size=70, hidden_size=16)
    settings.update(num_hidden_layers=4, num_attention_heads=2)
    (folder / "config.json").write_text(json.dumps(settings))
    return folder


def blocks(seed, size=56, classes=3):
    """An image whose colours name its classes, and its labels. No two seeds look alike."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=(4, 4)).repeat(size // 4, 0).repeat(size // 4, 1)
    colours = np.array([[30, 30, 30], [210, 40, 40], [40, 200, 60], [60, 70, 220], [220, 220, 60]])
    image = colours[labels] + rng.integers(-25, 25, (size, size, 3))
    return image.astype(np.uint8), labels.astype(np.uint8)


def block_folder(root="data", classes=("background", "red", "green"), size=56, **counts):
    for offset, (split, count) in enumerate((counts or dict(train=10, val=3)).items()):
        for index in range(count):
            image, labels = blocks([offset, index], size, len(classes))
            place = "" if split == "all" else split
            save(Path(root, "images", place, f"{split}{index}.png"), image)
            save(Path(root, "masks", place, f"{split}{index}.png"), labels)
    Path(root, "classes.txt").write_text("\n".join(classes), encoding="utf-8")
    return Path(root)


def tiny_voc(root):
    lists = Path(root, "ImageSets/Segmentation")
    lists.mkdir(parents=True)
    for split, names in (("train", "abcd"), ("aug", "ef"), ("val", "ghij")):
        (lists / f"{split}.txt").write_text("\n".join(names))
        masks = "SegmentationClassAug" if split == "aug" else "SegmentationClass"
        for name in names:
            image, labels = blocks(ord(name))
            save(Path(root, "JPEGImages", f"{name}.jpg"), image)
            save(Path(root, masks, f"{name}.png"), labels)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def launch(script, *arguments, check=True):
    """On the CPU, since several ranks would need as many GPUs."""
    path = os.pathsep.join([".", str(REPO / "tests")])
    variables = dict(PORT=free_port(), PYTHONPATH=path, STEPS="steps", CUDA_VISIBLE_DEVICES="")
    return run("sh", REPO / "tools" / script, *arguments, check=check, **variables)


def read_photo(path):
    return read_raster(str(path)).turned().as_photo()
