"""Our two files: a training checkpoint (``.pth``) and a published model (``.safetensors``).

Both are read into mmengine's layout, ``{'state_dict': ..., 'meta': ...}``. Ours have, in ``meta``,
``mmseg_moe_format`` (a version), ``mmseg_moe_config`` (JSON) and ``dataset_meta``.
"""

import json
import tarfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch
from mmengine.runner import CheckpointLoader
from torch import Tensor

from ..errors import InputError
from ..files import atomic_write
from .locate import locate_checkpoint

FORMAT_VERSION = 1
_METADATA_KEY = "mmseg_moe"


def plain_data(value: Any) -> Any:
    """Copy ``value`` into the few types that torch reads back without running code."""
    if isinstance(value, Tensor):
        return value.detach().cpu()
    if isinstance(value, Mapping):
        return {key: plain_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [plain_data(item) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return str(value) if isinstance(value, Path) else value


def _read_safetensors(path: Path) -> dict:
    with safetensors.safe_open(path, framework="pt") as file:
        meta = json.loads((file.metadata() or {}).get(_METADATA_KEY, "{}"))
        return {"state_dict": {key: file.get_tensor(key) for key in file.keys()}, "meta": meta}  # noqa: SIM118


def _read_pickle(path: Path) -> dict:
    # Before 2.6, torch runs the code in these two containers despite `weights_only`.
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if any(name.endswith("/constants.pkl") for name in archive.namelist()):
                raise ValueError("it is a TorchScript program")
    if tarfile.is_tarfile(path):
        raise ValueError("it is a tar archive")
    content = torch.load(path, map_location="cpu", weights_only=True)
    if "state_dict" not in content:
        content = {"state_dict": content.get("model", content)}
    return {"meta": {}, **content}


def read_checkpoint(name: str | Path) -> dict:
    path = locate_checkpoint(name)
    try:
        checkpoint = (
            _read_safetensors(path) if path.suffix == ".safetensors" else _read_pickle(path)
        )
    except Exception as error:  # a damaged file can raise nearly anything
        # torch's own message goes on to advise unsafe loading.
        lines = str(error).splitlines() or [type(error).__name__]
        cause = next((line for line in lines if "Unsupported" in line), lines[0])
        raise InputError(
            f"{path} is damaged, or holds more than weights and plain data: "
            f"{cause.split('. ')[0].strip()}"
        ) from error
    version = checkpoint["meta"].get("mmseg_moe_format", FORMAT_VERSION)
    if version != FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade mmseg-moe."
        )
    return checkpoint


def write_safetensors(path: str | Path, state_dict: Mapping[str, Tensor], meta: dict) -> None:
    tensors = {key: tensor.contiguous() for key, tensor in state_dict.items()}
    with atomic_write(path) as stream:
        stream.write(safetensors.torch.save(tensors, {_METADATA_KEY: json.dumps(meta)}))


@CheckpointLoader.register_scheme(prefixes=["hf://", r".*\.safetensors$"], force=True)
def _load_for_mmengine(filename: str, map_location: str | None = None) -> dict:
    return read_checkpoint(filename)
