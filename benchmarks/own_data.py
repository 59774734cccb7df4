"""`mmseg-moe train DATA` on four data sets, by default settings. The same command resumes."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from mmseg_moe.data.benchmarks import CAMVID_COLOURS
from mmseg_moe.weights import read_checkpoint

from .measure import hardware
from .record import ROOT, Record, fill_in, markdown

FOLDERS = {
    "clothes": "clothes",
    "facades": "exports/coco_facades",
    "potholes": "exports/yolo_potholes",
}
CAMVID = {"CamVid, 20 frames": None, "The same at 3000×2000": (3000, 2000)}


def twenty_frames(camvid: Path, folder: Path, size: tuple[int, int] | None) -> Path:
    """Evenly spaced training frames, and every third validation frame."""
    train, val = (sorted((camvid / split).iterdir()) for split in ("train", "val"))
    chosen = {
        "train": [train[round(at)] for at in np.linspace(0, len(train) - 1, 20)],
        "val": val[::3],
    }
    for split, frames in chosen.items() if not (folder / "classes.txt").exists() else ():
        for kind in ("images", "masks"):
            (folder / kind / split).mkdir(parents=True, exist_ok=True)
        for frame in frames:
            labels = np.asarray(Image.open(camvid / f"{split}annot" / f"{frame.stem}.png"))
            mask = Image.fromarray(np.where(labels == 11, np.uint8(255), labels))
            mask.resize(size or mask.size, Image.Resampling.NEAREST).save(
                folder / "masks" / split / f"{frame.stem}.png"
            )
            if size:
                Image.open(frame).resize(size, Image.Resampling.BICUBIC).save(
                    folder / "images" / split / frame.name, quality=95
                )
            else:
                shutil.copyfile(frame, folder / "images" / split / frame.name)
    (folder / "classes.txt").write_text("\n".join(CAMVID_COLOURS))
    return folder


def command(*arguments: object, **env: str) -> tuple[str, int, float]:
    """Its output, its seconds, and its peak memory in GB."""
    start, line = time.perf_counter(), [sys.executable, "-m", "mmseg_moe", *map(str, arguments)]
    process = subprocess.Popen(line, stdout=subprocess.PIPE, text=True, env={**os.environ, **env})
    said = "".join(print(text, end="", flush=True) or text for text in process.stdout or ())  # type: ignore[func-returns-value]
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{line} failed")
    return said, round(time.perf_counter() - start), round(usage.ru_maxrss * 1024 / 1e9, 1)


def measure(data: Path, minutes: float, work_dir: Path) -> dict:
    shutil.rmtree(work_dir, ignore_errors=True)  # a run that was cut short has no honest time
    with tempfile.TemporaryDirectory() as cache:  # with no features stored yet
        hub = os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface"))
        options = "--minutes", minutes, "--work-dir", work_dir
        said, seconds, memory = command("train", data, *options, XDG_CACHE_HOME=cache, HF_HOME=hub)
    meta = read_checkpoint(work_dir).meta
    score = meta["scores"]["mIoU"]
    if "\nScoring " in said:  # validation took only some of the images
        tested = command("test", data, work_dir, "--work-dir", work_dir)[0]
        score = float(re.findall(r"mIoU: ([\d.]+)", tested)[-1])
    steps = int(re.findall(r"gives (\d+) steps", said)[0])
    return {"mIoU": score, "seconds": seconds, "GB": memory, "steps": steps, "hardware": hardware()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-root", type=Path, default=Path("data"))
    parser.add_argument("--work-dir", type=Path, default=Path("work_dirs/own_data"))
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument(
        "--only", nargs="+", choices=[*CAMVID, *FOLDERS], default=[*CAMVID, *FOLDERS]
    )
    args = parser.parse_args()
    record = Record(ROOT / "benchmarks/results/own_data.jsonl")
    for name in args.only:
        label = re.sub(r"\W+", "_", name)
        if name in FOLDERS:
            data = args.data_root / FOLDERS[name]
        else:
            data = twenty_frames(args.data_root / "CamVid", args.work_dir / label, CAMVID[name])
        work_dir = args.work_dir / f"{label}_{args.minutes:g}_min"
        record.once(partial(measure, data, args.minutes, work_dir), data=name, minutes=args.minutes)
    keys = ("data", "minutes", "mIoU", "steps", "seconds", "GB")
    rows = [
        [row[key] for key in keys] for name in (*CAMVID, *FOLDERS) for row in record.find(data=name)
    ]
    table = markdown(["Data", "`--minutes`", "val mIoU", "Steps", "Seconds", "Peak GB"], rows)
    print(table)
    fill_in("results.md", {"own data": table})


if __name__ == "__main__":
    main()
