"""A training step and a validation, timed through ``tools/dist_train.sh`` beside MMSeg's models.

Every run reads the same VOC photos, from random weights. MMSeg's models get our crops and as many
loader workers as ours. Our own runs are timed in their second stage, which is the slower one.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import mmseg
from mmengine import Config
from mmengine.device import get_device

from mmseg_moe.engine.loader_defaults import default_workers
from mmseg_moe.utils.config import find_typed_dicts, read_config

from .measure import hardware
from .record import ROOT, markdown

MMSEG = Path(mmseg.__file__).parent / ".mim"
DEEPLAB = "deeplabv3plus/deeplabv3plus_r101-d8_4xb4-20k_voc12aug-512x512.py"
SEGFORMER = "segformer/segformer_mit-b2_8xb2-160k_ade20k-512x512.py"
# Random weights that keep a frozen BatchNorm's outputs in range, and no gradient at zero.
RESNET_INIT = [
    {"type": "Kaiming", "layer": "Conv2d"},
    {"type": "Constant", "layer": "_BatchNorm", "val": 0.5},
]


class Case(NamedTuple):
    """``fast=False`` is MMSeg's own ``tools/train.py`` with AMP, or our plain step."""

    config: str
    batch: int = 8
    fast: bool = True
    validations: int = 0

    @property
    def is_mmsegs(self) -> bool:
        return self.config.endswith(".py")


CASES = {
    "r101_voc": Case("moe_spnet/r101_voc", validations=2),
    "r101_voc, batch 2": Case("moe_spnet/r101_voc", batch=2),
    "r101_voc, plain": Case("moe_spnet/r101_voc", fast=False),
    "r101_ade20k": Case("moe_spnet/r101_ade20k"),
    "DeepLabV3+, MMSeg": Case(DEEPLAB, fast=False, validations=2),
    "DeepLabV3+, fast": Case(DEEPLAB),
    "SegFormer-B2, MMSeg": Case(SEGFORMER, fast=False),
    "SegFormer-B2, fast": Case(SEGFORMER),
    "r101_voc_ef": Case("moe_spnet/r101_voc_ef"),
    "r101_voc_plus": Case("moe_spnet/r101_voc_plus"),
    "vgg16_voc": Case("moe_spnet/vgg16_voc"),
    "dinov2b_voc_plus": Case("moe_spnet/dinov2b_voc_plus"),
    "fcn_ahfa/r50_voc": Case("fcn_ahfa/r50_voc"),
    "mediated/r101_ade20k": Case("mediated/r101_ade20k"),
}


def _mmseg_config(case: Case) -> Config:
    cfg = Config.fromfile(MMSEG / "configs" / case.config)
    voc = read_config("moe_spnet/r101_voc")
    for key in ("train_dataloader", "val_dataloader", "test_dataloader"):
        cfg[key] = voc[key]
    cfg.train_dataloader.update(num_workers=default_workers(training=True), pin_memory=True)
    cfg.val_dataloader.num_workers = default_workers(training=False)
    cfg.model.pop("pretrained", None)
    cfg.model.data_preprocessor.size = (328, 328)
    for head in filter(None, (cfg.model.decode_head, cfg.model.get("auxiliary_head"))):
        head.num_classes = 21
    cfg.optim_wrapper.type = "FastOptimWrapper" if case.fast else "AmpOptimWrapper"
    return cfg


def _our_config(case: Case) -> Config:
    cfg = read_config(case.config)
    cfg.total_batch = None
    cfg.param_scheduler.switch_at = 0.0
    cfg.train_cfg.type = "ResumableTrainLoop"
    return cfg


def write_config(case: Case, voc_root: Path, steps: int, path: Path) -> None:
    cfg = _mmseg_config(case) if case.is_mmsegs else _our_config(case)
    for part in list(find_typed_dicts(cfg.model)):
        if part["type"] == "DINOv2" or "init_cfg" in part:
            part["init_cfg"] = RESNET_INIT if part["type"] == "ResNet" else None
    for split in ("train", "val"):
        cfg[f"{split}_dataloader"].dataset.update(
            data_root=str(voc_root),
            data_prefix={"img_path": "JPEGImages", "seg_map_path": "SegmentationClass"},
            ann_file=f"ImageSets/Segmentation/{split}.txt",
            extra_splits=[],
            reduce_zero_label=False,
        )
    cfg.train_dataloader.batch_size = case.batch
    cfg.optim_wrapper.optimizer.lr = 1e-5
    timed_from = steps // 4
    cfg.train_cfg.update(max_iters=timed_from + steps, val_begin=10**9)
    if case.fast:  # a run of the config's own length would compile
        cfg.train_cfg.update(type="FastTrainLoop", compile=True)
    cfg.default_hooks.checkpoint = None
    timer = {"pause_at": timed_from // 4, "timed_from": timed_from, "validations": case.validations}
    cfg.custom_hooks = [*cfg.get("custom_hooks", []), {"type": "StepTimerHook", **timer}]
    cfg.custom_imports = {"imports": ["mmseg_moe", "benchmarks.step_timer"]}
    cfg.dump(path)


def launch(script: str, *arguments: object) -> subprocess.Popen:
    """One of our ``dist_*.sh``, on a free port."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    command = ["bash", str(ROOT / "tools" / script), *map(str, arguments)]
    return subprocess.Popen(command, env=_environment() | {"PORT": port}, stdout=subprocess.DEVNULL)


def _environment() -> dict[str, str]:
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return {**os.environ, "PYTHON": sys.executable, "PYTHONPATH": path}


def _start(case: Case, voc_root: Path, steps: int, folder: Path) -> subprocess.Popen:
    config = folder.with_suffix(".py")
    write_config(case, voc_root, steps, config)
    if case.fast or not case.is_mmsegs:
        return launch("dist_train.sh", config, 1, "--work-dir", folder)
    command = [sys.executable, str(MMSEG / "tools/train.py"), str(config), f"--work-dir={folder}"]
    return subprocess.Popen(command, env=_environment(), stdout=subprocess.DEVNULL)


def _wait_for(path: Path, process: subprocess.Popen) -> bool:
    while not path.exists() and process.poll() is None:
        time.sleep(0.1)
    return path.exists()


def measure(names: list[str], voc_root: Path, steps: int) -> dict[str, dict]:
    """Start these runs together, and time them in turn. A run that fails has no entry."""
    results = {}
    with tempfile.TemporaryDirectory() as root:
        folders = {name: Path(root, f"run{number}") for number, name in enumerate(names)}
        runs = {name: _start(CASES[name], voc_root, steps, folders[name]) for name in names}
        ready = [name for name in names if _wait_for(folders[name] / "ready", runs[name])]
        for name in ready:
            (folders[name] / "go").touch()
            if _wait_for(folders[name] / "times.json", runs[name]):
                time.sleep(0.5)  # for it to finish writing, and to let go of the GPU
                results[name] = json.loads((folders[name] / "times.json").read_text())
                print(name, results[name], flush=True)
        for process in runs.values():
            process.wait()
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voc_root", type=Path, help="the folder VOC2012")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES), metavar="NAME")
    parser.add_argument("--steps", type=int, default=150, help="how many are timed")
    parser.add_argument("--together", type=int, default=1, help="runs in GPU memory at once")
    args = parser.parse_args()
    results = {}
    for start in range(0, len(args.only), args.together):
        names = args.only[start : start + args.together]
        results.update(measure(names, args.voc_root.resolve(), args.steps))
    rows = [
        [
            name,
            f"{times['step_ms']:.1f}",
            ", then ".join(f"{ms:.1f}" for ms in times["image_ms"]),
            times["step"].split("; ")[-1],
        ]
        for name, times in results.items()
    ]
    print(hardware(get_device()))
    print(markdown(["Run", "A step, ms", "Validation, ms an image", "Step"], rows))


if __name__ == "__main__":
    main()
