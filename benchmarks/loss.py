"""The fused loss against MMSeg's, at several ratios, on random and on trained logits."""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Callable
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from mmseg.registry import MODELS
from torch import Tensor

from mmseg_moe import load_model
from mmseg_moe.datasets.synthetic import draw_scene
from mmseg_moe.ops import upsample_cross_entropy

from .measure import hardware, peak_megabytes, seconds
from .record import markdown

BATCH = 2
SIZE = 504
CASES = [(150, ratio, trained) for ratio in (8, 14, 3.5) for trained in (False, True)]
CASES += [(21, 8, True), (21, 3.5, True)]
AVX2 = {"ATEN_CPU_CAPABILITY": "avx2", "NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": ""}


@cache
@torch.no_grad()
def _trained_logits() -> Tensor:
    """A CamVid model's, on enough drawn scenes that their classes, stacked, are 150."""
    model = load_model("moe-spnet-plus_r18_camvid", device="cpu")
    rng = np.random.default_rng(0)
    images = torch.from_numpy(np.stack([draw_scene(rng, 256)[0] for _ in range(14)]))
    return model.model((images.permute(0, 3, 1, 2) - 115.0) / 58).flatten(0, 1)[None]


def inputs(classes: int, side: int, size: int, trained: bool, device: str) -> tuple[Tensor, Tensor]:
    logits = torch.randn(BATCH, classes, side, side)
    target = torch.randint(classes, (BATCH, size, size))
    if trained:  # and mostly right
        logits = F.interpolate(_trained_logits()[:, :classes], side, mode="bilinear")
        logits = torch.cat([logits, logits.flip(3)]).contiguous()
        target = F.interpolate(logits.argmax(1)[:, None].float(), size)[:, 0].long()
    target[:, : size // 16] = 255
    return logits.to(device).requires_grad_(), target.to(device)


def loss_job(logits: Tensor, target: Tensor, path: str) -> Callable:
    """Forward and backward. ``path`` is ``'MMSeg'`` or one of our back ends."""
    stock = MODELS.build({"type": "CrossEntropyLoss", "avg_non_ignore": True})

    def loss() -> Tensor:
        if path == "MMSeg":
            full = F.interpolate(logits, target.shape[1:], mode="bilinear")
            return stock(full, target, ignore_index=255)
        return upsample_cross_entropy(logits, target, backend=path)

    return lambda: torch.autograd.grad(loss(), logits)


def measure(paths: list[str], device: str) -> list[dict]:
    results = []
    for classes, ratio, trained in CASES:
        given = inputs(classes, round(SIZE / ratio), SIZE, trained, device)
        jobs = {path: loss_job(*given, path) for path in ("MMSeg", *paths)}
        jobs[paths[0]]()  # compiling is not part of the measurement
        memory = {path: peak_megabytes(jobs[path], device) for path in ("MMSeg", paths[0])}
        times = seconds(jobs, device, 3)
        gains = {path: times["MMSeg"] / times[path] for path in paths}
        results.append({"seconds": times["MMSeg"], "gains": gains, "MB": memory})
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="the kernel's raw figures alone")
    device, kernel = ("cuda", "triton") if torch.cuda.is_available() else ("cpu", "numba")
    torch.manual_seed(0)
    if parser.parse_args().json:
        print(json.dumps(measure([kernel], device)))
        return
    print(hardware(device))
    header = ["Classes", "Ratio", "Logits", "MMSeg, s", "`tiled`", f"`{kernel}`", "MB: it, MMSeg"]
    rows = [
        [classes, f"{ratio}×", "trained" if trained else "random", f"{row['seconds']:.2f}"]
        + [f"{row['gains'][path]:.1f}×" for path in ("tiled", kernel)]
        + [f"{row['MB'][kernel]:.0f}, {row['MB']['MMSeg']:.0f}"]
        for (classes, ratio, trained), row in zip(
            CASES, measure([kernel, "tiled"], device), strict=True
        )
    ]
    if device == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX512":
        line = [sys.executable, "-m", "benchmarks.loss", "--json"]
        narrow = json.loads(subprocess.check_output(line, env=os.environ | AVX2).splitlines()[-1])
        header.insert(-1, "With AVX2 only")
        for row, result in zip(rows, narrow, strict=True):
            row.insert(-1, f"{result['gains'][kernel]:.1f}×")
    print(markdown(header, rows))


if __name__ == "__main__":
    main()
