"""Joining a job's other processes, under torchrun, Slurm or MPI, on GPUs or CPUs."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

import torch
from mmengine.device import get_device
from mmengine.dist import (
    barrier,
    broadcast_object_list,
    get_dist_info,
    init_dist,
    is_distributed,
    is_main_process,
)
from mmengine.model import MMDistributedDataParallel, revert_sync_batchnorm
from torch import distributed, nn

from mmseg_moe.utils import InputError, find_cause, show

# The other ranks wait while the first reads all the data, which can outlast NCCL's ten minutes.
TIMEOUT_SECONDS = 4 * 3600
# Where each launcher puts what torch calls RANK, WORLD_SIZE and LOCAL_RANK.
RANK_VARIABLES = {
    "pytorch": ("RANK", "WORLD_SIZE", "LOCAL_RANK"),
    "slurm": ("SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID"),
    "mpi": ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
}
STARTED_BY = {"pytorch": "tools/dist_train.sh or torchrun", "slurm": "srun", "mpi": "mpirun"}
# With any of these, Slurm shows each task only its own card.
OWN_GPU_VARIABLES = ("SLURM_GPUS_PER_TASK", "SLURM_GPU_BIND", "SLURM_TRES_BIND")
GRACE_SECONDS = 3  # for a process that is ending anyway to give its own reason


class _PeerWatch:
    """Ends this process when the next rank dies, so that one failure ends them all in turn.

    torchrun sees to that itself. Under Slurm or MPI the others would wait for hours.
    """

    def __init__(self) -> None:
        self.rank, self.size = get_dist_info()
        self.group = distributed.new_group(backend="gloo", timeout=timedelta(days=365))
        self.thread = threading.Thread(target=self._wait_for_next_rank, daemon=True)
        self.thread.start()

    def _wait_for_next_rank(self) -> None:
        next_rank = (self.rank + 1) % self.size
        try:
            distributed.recv(torch.zeros(1), next_rank, self.group)
        except RuntimeError:  # its connection has closed
            time.sleep(GRACE_SECONDS)
            show(f"mmseg-moe: rank {self.rank} stops, as rank {next_rank} has ended.", sys.stderr)
            os._exit(1)

    def finish(self) -> None:
        distributed.send(torch.zeros(1), (self.rank - 1) % self.size, self.group)
        self.thread.join()


_watches_peers = False
_peer_watch: _PeerWatch | None = None


def _first_host(launcher: str) -> str:
    if os.environ["WORLD_SIZE"] == os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE"):
        return "127.0.0.1"
    if launcher != "slurm":
        raise InputError("Set MASTER_ADDR to the name of the first machine")
    if os.environ.get("SLURM_NNODES") == "1":
        return "127.0.0.1"
    nodes = os.environ.get("SLURM_STEP_NODELIST") or os.environ["SLURM_NODELIST"]
    return subprocess.check_output(["scontrol", "show", "hostnames", nodes], text=True).split()[0]


def _set_torch_variables(launcher: str, port: int | None) -> None:
    for ours, theirs in zip(RANK_VARIABLES["pytorch"], RANK_VARIABLES[launcher], strict=True):
        if theirs not in os.environ:
            raise InputError(
                f"{theirs} is not set. With --launcher {launcher}, start the command through "
                f"{STARTED_BY[launcher]}."
            )
        os.environ[ours] = os.environ[theirs]
    if port is not None:
        os.environ["MASTER_PORT"] = str(port)
    os.environ.setdefault("MASTER_PORT", "29500")
    if "MASTER_ADDR" not in os.environ:
        os.environ["MASTER_ADDR"] = _first_host(launcher)


def start_processes(launcher: str, dist_cfg: dict | None = None) -> None:
    """Join the job's other processes, if it has any and they have not been joined."""
    global _peer_watch
    if launcher == "none" or is_distributed():
        return
    device = get_device()
    if device == "mps":
        raise InputError("Apple's GPU trains in one process: use `mmseg-moe train`")
    dist_cfg = {"timeout": TIMEOUT_SECONDS, **(dist_cfg or {})}
    _set_torch_variables(launcher, dist_cfg.pop("port", None))
    gpus = torch.cuda.device_count()
    if gpus == 1 and any(map(os.environ.get, OWN_GPU_VARIABLES)):
        os.environ["LOCAL_RANK"] = "0"
    if device == "cuda" and int(os.environ["LOCAL_RANK"]) >= gpus:
        raise InputError(
            f"This machine has more processes than its {gpus} GPU(s). Start {gpus} on it."
        )
    if device == "cpu":  # mmengine's set-up assumes a GPU
        distributed.init_process_group("gloo", timeout=timedelta(seconds=dist_cfg["timeout"]))
    else:
        init_dist("pytorch", **dist_cfg)
    if _watches_peers and get_dist_info()[1] > 1:
        _peer_watch = _PeerWatch()


def watch_peers() -> None:
    """From ``start_processes`` until ``end_processes``, the end of any process ends them all."""
    global _watches_peers
    _watches_peers = True


def end_processes() -> None:
    """After a job that went well. A group that outlives Python can abort the process."""
    global _peer_watch
    if not is_distributed():
        return
    barrier()
    if _peer_watch is not None:
        _peer_watch.finish()
        _peer_watch = None
    distributed.destroy_process_group()


T = TypeVar("T")


def on_first_rank(job: Callable[[], T]) -> T:
    """Do a job once, and give every process its result or its refusal."""
    outcome: list[Any] = [None, None]
    if is_main_process():
        try:
            outcome[0] = job()
        except Exception as error:
            cause = find_cause(error)
            if not cause:
                raise
            outcome[1] = str(cause)
    broadcast_object_list(outcome)
    if outcome[1] is not None:
        raise InputError(outcome[1])
    return outcome[0]


def wrap_for_cpu(model: nn.Module, find_unused_parameters: bool) -> MMDistributedDataParallel:
    options = {"broadcast_buffers": False, "find_unused_parameters": find_unused_parameters}
    return MMDistributedDataParallel(module=revert_sync_batchnorm(model), **options)
