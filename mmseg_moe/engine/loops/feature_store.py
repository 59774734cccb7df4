"""A frozen backbone's outputs on disk, keyed by content. It is only ever a cache."""

import hashlib
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from mmseg_moe.utils import InputError, atomic_write, cache_folder

DEFAULT_GB = 8


def content_key(identity: str, *tensors: Tensor) -> str:
    digest = hashlib.sha1(identity.encode(), usedforsecurity=False)
    for tensor in tensors:
        digest.update(str((tensor.shape, tensor.dtype)).encode())
        digest.update(tensor.cpu().contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()


class FeatureStore:
    """Entries are whole or absent, and the least recently used make room.

    Nothing is held in memory: a crop is read from its file, which the system caches if it can.
    """

    def __init__(self) -> None:
        self.folder = cache_folder("features")
        self._sizes: dict[Path, int] = {}
        entries = []
        for path in self.folder.iterdir():
            with suppress(OSError):  # another run may have removed it
                entries.append((path.stat().st_mtime, path, path.stat().st_size))
        for modified, path, size in sorted(entries):
            if not path.name.startswith("."):
                self._sizes[path] = size
            elif modified < time.time() - 600:  # a killed run's
                path.unlink(missing_ok=True)
        try:
            wanted = float(os.environ.get("MMSEG_MOE_STORE_GB", DEFAULT_GB)) * 1e9
        except ValueError as error:
            raise InputError(f"MMSEG_MOE_STORE_GB must be a number: {error}") from error
        self._used = sum(self._sizes.values())
        self.capacity = min(wanted, (shutil.disk_usage(self.folder).free + self._used) / 2)
        self._make_room(0)

    def _make_room(self, size: int) -> None:
        while self._sizes and self._used + size > self.capacity:
            oldest = next(iter(self._sizes))
            self._used -= self._sizes.pop(oldest)
            oldest.unlink(missing_ok=True)

    def put(self, key: str, tensors: dict[str, Tensor]) -> None:
        content = safetensors.torch.save({k: t.cpu().contiguous() for k, t in tensors.items()})
        if len(content) <= self.capacity:
            path = self.folder / key
            self._used -= self._sizes.pop(path, 0)
            self._make_room(len(content))
            with suppress(InputError):  # a full disk only makes training slower
                with atomic_write(path) as stream:
                    stream.write(content)
                self._sizes[path] = len(content)
                self._used += len(content)

    def keep(self, key: str) -> None:
        """Mark an entry as just used."""
        with suppress(OSError, KeyError):
            path = self.folder / key
            os.utime(path)
            self._sizes[path] = self._sizes.pop(path)

    def get(self, key: str) -> dict[str, Any] | None:
        """Values to slice like tensors, or ``None`` if the entry is absent or damaged."""
        try:
            file = safetensors.safe_open(self.folder / key, framework="pt")
            return {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118
        except (OSError, RuntimeError, safetensors.SafetensorError):
            return None
