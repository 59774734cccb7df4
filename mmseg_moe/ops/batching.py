"""Running a network on images of mixed sizes, in batches that each have one size."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch

T = TypeVar("T")

# A CPU gains from a batch only while it stays in cache.
BATCH_PIXELS = {"cpu": 2**18, "cuda": 2**21}


def batch_pixels(device: torch.device) -> int:
    return BATCH_PIXELS.get(device.type, 2**20)


def map_in_batches(
    run: Callable[[list[int]], Sequence[T]], sizes: Sequence[Sequence[int]], device: torch.device
) -> list[T]:
    """Return each image's result, in order. Nothing is padded to make images alike.

    Args:
        run: From the indices of images of one size to their results.
        sizes: Each image's height and width.
    """
    by_size = defaultdict(list)
    for index, size in enumerate(sizes):
        by_size[tuple(size)].append(index)
    results: dict[int, T] = {}
    for (height, width), indices in by_size.items():
        limit = max(1, batch_pixels(device) // (height * width))
        while indices:
            # cuDNN prepares each new batch size at length, so only powers of two are used.
            count = 2 ** (min(limit, len(indices)).bit_length() - 1)
            try:
                results.update(zip(indices[:count], run(indices[:count]), strict=True))
                del indices[:count]
            except torch.cuda.OutOfMemoryError:
                if count == 1:
                    raise
                limit = count // 2
    return [results[index] for index in range(len(sizes))]
