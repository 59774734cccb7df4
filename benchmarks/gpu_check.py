"""The whole GPU path, offline and on drawn data, in one table. Without a GPU: what a CPU can do."""

import os
import socket
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from mmengine.hooks import Hook
from mmengine.registry import init_default_scope

from mmseg_moe import load_model, train
from mmseg_moe.apis.arguments import load_config
from mmseg_moe.checkpoint import read_checkpoint
from mmseg_moe.datasets.synthetic import draw_scene, write_scenes
from mmseg_moe.engine.loops.resumable_loop import loop_notes
from mmseg_moe.engine.runner import build_runner
from mmseg_moe.ops import upsample_cross_entropy
from mmseg_moe.utils.console import silence

from .loss import inputs, loss_job
from .measure import hardware, seconds
from .record import ROOT, markdown

GPU = torch.cuda.is_available()
DEVICE, KERNEL = ("cuda", "triton") if GPU else ("cpu", "numba")
FOLDERS = {"img_path": "images/{}", "seg_map_path": "masks/{}"}
Outcome = tuple[bool, str]


def voc_options() -> dict:
    """``r101_voc`` on the drawn scenes, from random weights."""
    options: dict = {"model.backbone.init_cfg": None, "train_dataloader.dataset.extra_splits": []}
    for split in ("train", "val"):
        key = f"{split}_dataloader.dataset"
        options.update({f"{key}.data_prefix.{k}": v.format(split) for k, v in FOLDERS.items()})
        options[f"{key}.ann_file"] = ""
    return options


def kernel_values() -> Outcome:
    worst = 0.0
    for classes, small, size in ((150, 64, 512), (21, 41, 321), (59, 56, 196), (2, 16, 224)):
        logits = (5 * torch.randn(2, classes, small, small, device=DEVICE)).requires_grad_()
        target = torch.randint(classes, (2, size, size), device=DEVICE)
        target[:, :9] = 255
        full = F.interpolate(logits.double(), (size, size), mode="bilinear")
        expected = F.cross_entropy(full, target, ignore_index=255)
        (wanted,) = torch.autograd.grad(expected, logits)
        for backend in (KERNEL, "tiled", "torch"):
            loss = upsample_cross_entropy(logits, target, backend=backend)
            (grad,) = torch.autograd.grad(loss, logits)
            errors = (
                (loss - expected).abs() / expected,
                (grad - wanted).abs().max() / wanted.abs().max(),
            )
            worst = max(worst, *(error.item() for error in errors))
    return worst < 1e-4, f"largest relative error {worst:.1g}"


def kernel_speed() -> Outcome:
    figures = []
    for classes in (150, 21):
        given = inputs(classes, 64, 512, False, DEVICE)
        jobs = {path: loss_job(*given, path) for path in ("MMSeg", "tiled", KERNEL)}
        times = seconds(jobs, DEVICE, 10 if GPU else 2)
        ratios = ", ".join(
            f"{path} {times['MMSeg'] / times[path]:.1f}×" for path in (KERNEL, "tiled")
        )
        figures.append(f"{classes} classes: {ratios}")
    return times[KERNEL] < times["MMSeg"], "; ".join(figures)


class Watcher(Hook):
    """Counts the waits for the device in one whole step, and can make another overflow."""

    priority = "HIGHEST"

    def __init__(self, overflow: bool) -> None:
        self.overflow = overflow
        self.waits = list[Any]()
        self.catcher = warnings.catch_warnings(record=True)

    def before_train_iter(self, runner: Any, batch_idx: int, data_batch: Any = None) -> None:
        if GPU and batch_idx == 12:  # in the second stage, and between logs
            self.waits = self.catcher.__enter__()  # type: ignore[assignment]
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
        elif GPU and batch_idx == 13:
            torch.cuda.set_sync_debug_mode("default")
            self.catcher.__exit__(None, None, None)
        if self.overflow and batch_idx == 5:
            data_batch["inputs"] = [1e9 * image.float() for image in data_batch["inputs"]]


def short_run(name: str, overflow: bool = False, **changes: Any) -> tuple[Any, list[str]]:
    options = {
        **voc_options(),
        "train_cfg.val_interval": 16,
        "default_hooks.logger.interval": 50,
        **changes,
    }
    options.update({"default_hooks.checkpoint.interval": 16, "log_level": "ERROR"})
    cfg = load_config(
        "moe_spnet/r101_voc", data_root="data", max_iters=16, work_dir=name, cfg_options=options
    )
    runner = build_runner(cfg)
    watcher = Watcher(overflow)
    runner.register_hook(watcher)
    runner.train()
    waits = [w for w in watcher.waits if "synchronizing CUDA operation" in str(w.message)]
    return runner, [f"{Path(w.filename).name}:{w.lineno}" for w in waits]


def fast_step() -> Outcome:
    runner, waits = short_run("fast")
    step = loop_notes(runner).get("Step", "plain")
    passed = not waits and step.startswith("a CUDA graph") == GPU
    return passed, f"{runner.plan.precision}; {step}; waits in a step: {waits or 'none'}"


def fp16_overflow() -> Outcome:
    changes = {"optim_wrapper.type": "AmpOptimWrapper", "model.backbone.norm_eval": False}
    runner, _ = short_run("fp16", overflow=True, **changes)
    scale = runner.optim_wrapper.loss_scaler.get_scale()
    return runner.iter == 16 and scale < 2**16, f"the run ended; the loss scale fell to {scale:g}"


def launch(*arguments: str) -> None:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        env = {**os.environ, "PYTHON": sys.executable, "PORT": str(probe.getsockname()[1])}
    processes = str(max(torch.cuda.device_count(), 1) if GPU else 2)
    command = [
        "bash",
        str(ROOT / "tools/dist_train.sh"),
        str(ROOT / "configs/moe_spnet/r101_voc.py"),
        processes,
    ]
    result = subprocess.run(
        [*command, "--work-dir", "ranks", *arguments], env=env, capture_output=True, text=True
    )
    if result.returncode:
        raise RuntimeError(result.stderr[-1500:])


def distributed() -> Outcome:
    options = [f"{key}={value}" for key, value in voc_options().items()]
    launch(
        "--data-root",
        "data",
        "--max-iters",
        "4",
        "--cfg-options",
        *options,
        "train_cfg.val_interval=4",
        "default_hooks.checkpoint.interval=4",
    )
    ranks = max(torch.cuda.device_count(), 1) if GPU else 2
    return Path("ranks/iter_4.pth").exists(), f"{ranks} process(es), {'NCCL' if GPU else 'gloo'}"


def resume() -> Outcome:
    launch("--resume", "--max-iters", "6")
    return read_checkpoint("ranks/iter_6.pth").meta["iter"] == 6, "from step 4 to 6"


def own_data() -> Outcome:
    options = {"model.backbone.init_cfg": None, "log_level": "ERROR"}
    score = train("data", work_dir="own", max_iters=150, cfg_options=options).scores["aAcc"]
    return score > 60, f"from random weights: {score:.0f} % of pixels"


def prediction() -> Outcome:
    image = draw_scene(np.random.default_rng(0), 480)[0]
    name = "moe-spnet-plus_r18_camvid"
    same = np.mean(load_model(name, device=DEVICE)(image) == load_model(name, device="cpu")(image))
    return bool(same > 0.995), f"{same:.2%} of pixels as on the CPU"


CHECKS: dict[str, Callable[[], Outcome]] = {
    f"The {KERNEL} kernel's values": kernel_values,
    "Its speed against MMSeg's loss": kernel_speed,
    "The step of `r101_voc`": fast_step,
    **({"An fp16 overflow": fp16_overflow} if GPU else {}),
    "`r101_voc` by `dist_train.sh`": distributed,
    "Resuming that": resume,
    "`train DATA`": own_data,
    "Prediction": prediction,
}


def main() -> int:
    init_default_scope("mmseg")
    rows = []
    with tempfile.TemporaryDirectory() as folder, silence():
        os.chdir(folder)
        write_scenes(Path("data"), {"train": 32, "val": 4}, size=224 if GPU else 64)
        for name, check in CHECKS.items():
            start = time.perf_counter()
            try:
                passed, detail = check()
            except Exception as error:
                passed = False
                detail = repr(error)[:200]
                traceback.print_exc()
            rows.append(
                [name, "pass" if passed else "FAIL", detail, round(time.perf_counter() - start)]
            )
            print(*rows[-1][:3], sep=": ", flush=True)
        os.chdir(ROOT)
    print(hardware(DEVICE))
    if not GPU:
        print("There is no GPU, so this says nothing of one.")
    print(markdown(["Check", "Result", "Detail", "Seconds"], rows))
    return int(any(row[1] != "pass" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
