"""mmengine's distributed set-up assumes a GPU in three places: the device, DDP and SyncBN."""

from datetime import timedelta

from mmengine.model import MMDistributedDataParallel, revert_sync_batchnorm
from torch import distributed, nn


def start_gloo(timeout_seconds: int) -> None:
    if not distributed.is_initialized():
        distributed.init_process_group("gloo", timeout=timedelta(seconds=timeout_seconds))


def wrap_for_cpu(model: nn.Module, find_unused_parameters: bool) -> MMDistributedDataParallel:
    return MMDistributedDataParallel(
        module=revert_sync_batchnorm(model),
        broadcast_buffers=False,
        find_unused_parameters=find_unused_parameters,
    )
