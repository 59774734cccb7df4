"""Running our commands as a user does, and scoring what they leave."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

from .measure import hardware, status_megabytes


def parser_with_folders(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data-root", type=Path, default=Path("data"))
    parser.add_argument("--work-dir", type=Path, default=Path("work_dirs/benchmarks"))
    return parser


def run_folder(work_dir: Path, *words: object) -> Path:
    return work_dir / re.sub(r"[^\w.+-]+", "_", " ".join(map(str, words)))


def command(*arguments: object, cache: Path | None = None) -> dict:
    """The whole command's seconds and peak memory. ``cache`` stands in for the user's."""
    env = {"HF_HOME": str(Path.home() / ".cache/huggingface"), **os.environ}
    env.update({"XDG_CACHE_HOME": str(cache.resolve())} if cache else {})
    start = time.perf_counter()
    line = [sys.executable, "-m", "mmseg_moe", *map(str, arguments)]
    process = subprocess.Popen(line, env=env)
    peak = 0.0
    while process.poll() is None:  # a child's rusage would count this process's own peak too
        time.sleep(0.2)
        peak = max(peak, status_megabytes("VmHWM", process.pid))
    if process.returncode:
        raise SystemExit(f"{line} failed")
    return {
        "seconds": round(time.perf_counter() - start),
        "GB": round(peak / 1000, 1),
        "hardware": hardware(),
    }


def timed_run(*arguments: object, folder: Path) -> dict:
    """From nothing: a run that was cut short, or that found stored features, has no honest time.

    The features that it stores stay in ``folder / "cache"``.
    """
    shutil.rmtree(folder, ignore_errors=True)
    return command(*arguments, "--work-dir", folder / "run", cache=folder / "cache")


def trained(name: str, data: Path, work_dir: Path, *options: object) -> Path:
    """The work directory of `train DATA`, which the benchmarks share."""
    folder = run_folder(work_dir, "train", name, *options)
    if not (folder / "run/report.html").exists():
        timed_run("train", data, *options, folder=folder)
    return folder / "run"
