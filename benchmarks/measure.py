"""Timing, memory and the machine's description."""

import ctypes
import gc
import platform
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import torch

from mmseg_moe.ops.arithmetic import supports_bf16
from mmseg_moe.utils.machine import synchronize


def hardware(device: str = "cpu") -> str:
    if device == "cuda":
        return f"{torch.cuda.get_device_name()}, torch {torch.__version__}"
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    name = model[1] if model else platform.machine()
    name += " with bf16" if supports_bf16("cpu") else " without bf16"
    return f"{name}, {torch.get_num_threads()} thread(s), torch {torch.__version__}"


def seconds(jobs: Mapping[str, Callable], device: str, rounds: int) -> dict[str, float]:
    """Each job's best time. Jobs take turns, so that a busy moment does not favour one."""
    best = dict.fromkeys(jobs, float("inf"))
    for _ in range(rounds):
        for name, job in jobs.items():
            start = time.perf_counter()
            job()
            synchronize(device)
            best[name] = min(best[name], time.perf_counter() - start)
    return best


def status_megabytes(field: str, process: int | str = "self") -> float:
    """Nothing, for a process that has just ended."""
    match = re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
    return int(match[1]) * 1024 / 1e6 if match else 0


def peak_megabytes(job: Callable, device: str = "cpu") -> float:
    """How far the job raises memory. On the CPU this is resident memory, and needs Linux."""
    gc.collect()
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        job()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    ctypes.CDLL(None).malloc_trim(0)  # or freed pages would hide what the job takes
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    resident = status_megabytes("VmRSS")
    job()
    return status_megabytes("VmHWM") - resident
