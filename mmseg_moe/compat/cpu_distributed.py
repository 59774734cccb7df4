"""mmengine's DDP wrapper and SyncBN both assume a GPU."""

from mmengine.model import MMDistributedDataParallel, revert_sync_batchnorm
from torch import nn


def wrap_for_cpu(model: nn.Module, find_unused_parameters: bool) -> MMDistributedDataParallel:
    return MMDistributedDataParallel(
        module=revert_sync_batchnorm(model),
        broadcast_buffers=False,
        find_unused_parameters=find_unused_parameters,
    )
