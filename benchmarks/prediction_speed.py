"""Prediction by default settings, beside another checkout's in the same run."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av
import numpy as np
from PIL import Image

from .measure import hardware

PHOTOS = {
    "streets": "CamVid/val",
    "voc": "VOCdevkit/VOC2012/JPEGImages",
    "clothes": "clothes/images/val",
    "facades": "exports/coco_facades/valid",
    "potholes": "exports/yolo_potholes/images/val",
}
AVX2 = dict(ONEDNN_MAX_CPU_ISA="AVX2", MKL_ENABLE_INSTRUCTIONS="AVX2", ATEN_CPU_CAPABILITY="avx2")
TIME_CALLS = """
import os, statistics, sys, timeit, torch
if "ONEDNN_MAX_CPU_ISA" in os.environ:
    torch.cpu._is_avx512_bf16_supported = torch.cpu._is_amx_tile_supported = lambda: False
from mmseg_moe import load_model
for line in sys.stdin:
    name, *photos = line.rstrip().split("\\t")
    model = load_model(name)
    times = [timeit.timeit(lambda: model(photo), number=1) for photo in photos]
    print(statistics.median(times[1:]))
"""
FRAMES = 60


def run(checkout: Path, *arguments: object, text: str = "", **variables: str) -> str:
    command = [sys.executable, *map(str, arguments)]
    env = {**os.environ, **variables, "PYTHONPATH": str(checkout)}
    options: dict = {"input": text, "env": env, "cwd": checkout, "capture_output": True}
    return subprocess.run(command, text=True, check=True, **options).stdout


def write_video(frames: list[Path], path: Path) -> None:
    with av.open(str(path), "w") as video:
        track = video.add_stream("h264", 25)
        track.width, track.height = Image.open(frames[0]).size
        for frame in frames:
            video.mux(track.encode(av.VideoFrame.from_image(Image.open(frame))))
        video.mux(track.encode())


def show(work: str, theirs: float, ours: float) -> None:
    print(f"| {work} | {theirs:.2f} | {ours:.2f} | {theirs / ours:.1f}× |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="a checkout of the release to compare with")
    parser.add_argument("--data-root", type=Path, required=True)
    args = parser.parse_args()
    checkouts = args.other.resolve(), Path(__file__).resolve().parents[1]
    folders = {name: args.data_root.resolve() / folder for name, folder in PHOTOS.items()}
    photos = {name: sorted(folder.rglob("*.jpg")) for name, folder in folders.items()}
    jobs = "".join(
        "\t".join([name, *map(str, files[-4:])]) + "\n" for name, files in photos.items()
    )
    print(hardware())
    for machine, variables in (("with bf16", {}), ("held to AVX2", AVX2)):
        outputs = [run(folder, "-c", TIME_CALLS, text=jobs, **variables) for folder in checkouts]
        seconds = np.array([output.split() for output in outputs], float)
        for name, pair in zip(photos, seconds.T, strict=True):
            show(f"`{name}`, {machine}", *pair)
        show(f"The geometric mean, {machine}", *np.exp(np.log(seconds).mean(1)))

    with tempfile.TemporaryDirectory() as temporary:
        clip = Path(temporary, "clip.mp4")
        write_video(photos["streets"][:FRAMES], clip)
        commands = {
            "one photo": ("voc", photos["voc"][-1:]),
            "100 photos": ("voc", photos["voc"][-100:]),
            f"a video of {FRAMES} frames": ("streets-fast", [clip]),
        }
        for work, (name, inputs) in commands.items():
            times = []
            for folder in checkouts:
                out = tempfile.mkdtemp(dir=temporary)
                start = time.perf_counter()
                run(folder, "-m", "mmseg_moe", "predict", name, *inputs, "--out", out)
                times.append(time.perf_counter() - start)
            show(f"`predict {name}` on {work}", *times)


if __name__ == "__main__":
    main()
