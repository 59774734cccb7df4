"""Data loader settings for a GPU, wherever a config leaves them open."""

import io
import os
import pickle
import shutil
from collections.abc import Sequence
from typing import Any

import torch
from mmengine.dataset import pseudo_collate
from mmengine.device import get_device
from mmengine.dist import get_world_size
from torch import Tensor

from mmseg_moe.utils import available_cores

MAX_TRAINING_WORKERS = 12
MAX_SCORING_WORKERS = 4
SHARED_BYTES_PER_WORKER = 2**25  # Docker's default of 64 MB then gets two workers
ALIGNMENT = 8


class PackedBatch:
    """A batch whose tensors travel from a worker as one buffer.

    Each tensor that a worker shares costs the training process a handshake, which adds up to more
    than a fast step takes. The loader's pinning thread turns this back into an ordinary batch.
    """

    def __init__(self, samples: Sequence) -> None:
        parts = [torch.empty(0, dtype=torch.uint8)]
        end = 0

        class Packer(pickle.Pickler):
            def persistent_id(self, value: Any) -> tuple | None:
                nonlocal end
                if type(value) is not Tensor or not value.numel():
                    return None
                content = value.contiguous().view(-1).view(torch.uint8)
                parts.extend([content, content.new_zeros(-len(content) % ALIGNMENT)])
                start = end
                end += len(content) + len(parts[-1])
                return start, len(content), value.dtype, value.shape

        stream = io.BytesIO()
        Packer(stream).dump(pseudo_collate(samples))
        self.structure = stream.getvalue()
        self.buffer = torch.cat(parts)

    def unpack(self, buffer: Tensor) -> Any:
        class Unpacker(pickle.Unpickler):
            def persistent_load(self, place: tuple) -> Tensor:
                start, length, dtype, shape = place
                return buffer[start : start + length].view(dtype).view(shape)

        return Unpacker(io.BytesIO(self.structure)).load()

    def pin_memory(self) -> Any:
        return self.unpack(self.buffer.pin_memory())


def default_workers(training: bool) -> int:
    """On a CPU, workers would only compete with the model for the cores."""
    if get_device() != "cuda":
        return 0
    workers = min(available_cores() - 1, MAX_TRAINING_WORKERS if training else MAX_SCORING_WORKERS)
    if os.path.isdir("/dev/shm"):
        # A machine's processes share it. Only torchrun says how many those are.
        processes = int(os.environ.get("LOCAL_WORLD_SIZE") or min(get_world_size(), 8))
        share = shutil.disk_usage("/dev/shm").free // processes
        workers = min(workers, share // SHARED_BYTES_PER_WORKER)
    return workers


def with_loader_defaults(loader: Any, training: bool) -> Any:
    """Fill in a loader's config. A loader that is built already stays as it is."""
    if not isinstance(loader, dict):
        return loader
    loader = dict(loader)
    needs_workers = loader.get("persistent_workers") or loader.get("prefetch_factor")
    loader.setdefault("num_workers", max(default_workers(training), 1 if needs_workers else 0))
    if get_device() != "cuda" or not loader["num_workers"]:
        return loader
    if loader.setdefault("pin_memory", True):
        loader.setdefault("collate_fn", PackedBatch)
    return loader
