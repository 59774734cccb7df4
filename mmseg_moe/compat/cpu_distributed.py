"""mmengine's distributed set-up assumes a GPU in three places: the device, DDP and SyncBN."""

import os
from datetime import timedelta

from mmengine.device import get_device
from mmengine.dist import barrier, get_rank, init_dist, is_distributed
from mmengine.model import MMDistributedDataParallel, revert_sync_batchnorm
from torch import distributed, nn

from ..errors import InputError

# The other ranks wait while the first reads all the data, which can outlast NCCL's ten minutes.
TIMEOUT_SECONDS = 4 * 3600


def start_processes(launcher: str, dist_cfg: dict | None = None) -> None:
    """Join the job's other processes, if it has any and they have not been joined."""
    if launcher == "none" or is_distributed():
        return
    dist_cfg = {"timeout": TIMEOUT_SECONDS, **(dist_cfg or {})}
    if get_device() == "mps":
        raise InputError("Apple's GPU trains in one process: use `mmseg-moe train`")
    if get_device() == "cpu":
        distributed.init_process_group("gloo", timeout=timedelta(seconds=dist_cfg["timeout"]))
    else:
        init_dist(launcher, **dist_cfg)
    os.environ.setdefault("RANK", str(get_rank()))


def end_processes() -> None:
    """After a job that went well. A group that outlives Python can abort the process."""
    if is_distributed():
        barrier()
        distributed.destroy_process_group()


def wrap_for_cpu(model: nn.Module, find_unused_parameters: bool) -> MMDistributedDataParallel:
    return MMDistributedDataParallel(
        module=revert_sync_batchnorm(model),
        broadcast_buffers=False,
        find_unused_parameters=find_unused_parameters,
    )
