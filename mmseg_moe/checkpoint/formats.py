"""Our two files: a training checkpoint (``.pth``) and a published model (``.safetensors``).

Both are read into mmengine's layout, ``{'state_dict': ..., 'meta': ...}``. docs/checkpoints.md
lists what ``meta`` holds in each format version.
"""

import hashlib
import json
import re
import tarfile
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mmengine
import numpy as np
import safetensors
import safetensors.torch
import torch
from mmengine.runner import CheckpointLoader
from torch import Tensor

from mmseg_moe.utils import InputError, Output, first_line
from mmseg_moe.utils.config import ROOT, ZOO

from .locate import locate_checkpoint

FORMAT_VERSION = 4
_METADATA_KEY = "mmseg_moe"


class DamagedCheckpoint(InputError):
    pass


@dataclass
class Checkpoint:
    """``content`` is in mmengine's layout, and ``name`` is what the user called it."""

    name: str
    path: Path
    content: dict

    @property
    def state(self) -> dict[str, Tensor]:
        return self.content["state_dict"]

    @property
    def meta(self) -> dict:
        return self.content["meta"]

    @property
    def classes(self) -> list[str]:
        return list((self.meta.get("dataset_meta") or {}).get("classes") or ())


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


def state_digest(state: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for key in sorted(state):
        digest.update(key.encode())
        digest.update(state[key].detach().cpu().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def broken_keys(state: Mapping[str, Any]) -> list[str]:
    """NaN anywhere, or infinity in a weight. Some buffers, such as masks, are rightly infinite."""
    return [
        key
        for key, tensor in state.items()
        if isinstance(tensor, Tensor)
        and tensor.is_floating_point()
        and not tensor.sum(dtype=torch.float32).isfinite()
        and (tensor.isnan().any() or not re.search("mask|min|max", key.rpartition(".")[2]))
    ]


def _read_safetensors(path: Path) -> dict:
    with safetensors.safe_open(path, framework="pt") as file:
        meta = json.loads((file.metadata() or {}).get(_METADATA_KEY, "{}"))
        state = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    if "sha256" in meta and meta.pop("sha256") != state_digest(state):
        raise ValueError("its weights do not match their checksum")
    return {"state_dict": state, "meta": meta}


def _read_pickle(path: Path) -> dict:
    # Before 2.6, torch runs the code in these two containers despite `weights_only`.
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if any(name.endswith("/constants.pkl") for name in archive.namelist()):
                raise ValueError("it is a TorchScript program")
            # torch never checks them, and can be told to leave them at zero.
            if any(entry.CRC for entry in archive.infolist()) and archive.testzip():
                raise ValueError("its contents fail their CRC")
    elif tarfile.is_tarfile(path):
        raise ValueError("it is a tar archive")
    content = torch.load(path, map_location="cpu", weights_only=True)
    if "state_dict" not in content:
        content = {"state_dict": content.get("model", content)}
    return {"meta": {}, **content}


def _without_wrappers(key: str) -> str:
    """DDP and ``torch.compile`` put their own names in front."""
    return re.sub(r"^(module\.|_orig_mod\.)+", "", key)


def _restore_public_parts(checkpoint: Checkpoint) -> None:
    """Fetch the frozen public weights that a published model left out."""
    for part in checkpoint.meta.get("public_parts", ()):
        address = part["address"]
        if not re.fullmatch(r"hf://[\w.-]+/[\w.-]+@[0-9a-f]{40}", address):
            raise InputError(
                f"{checkpoint.path} may leave out only a Hub model at a fixed revision"
            )
        state = _read_file(locate_checkpoint(address))["state_dict"]
        state = {key: tensor for key, tensor in state.items() if key not in part["unused"]}
        if state_digest(state) != part["sha256"]:
            raise InputError(f"{address} is not the backbone that {checkpoint.name} was trained on")
        checkpoint.state.update({part["prefix"] + key: tensor for key, tensor in state.items()})


def _read_file(path: Path) -> dict:
    try:
        content = _read_safetensors(path) if path.suffix == ".safetensors" else _read_pickle(path)
        content["state_dict"] = {_without_wrappers(k): t for k, t in content["state_dict"].items()}
    except (PermissionError, MemoryError):
        raise
    except Exception as error:  # pickle documents that a damaged file may raise nearly anything
        # torch's own message goes on to advise unsafe loading.
        lines = (line for line in str(error).splitlines() if "Unsupported" in line)
        cause = next(lines, first_line(error)).split(". ")[0].strip()
        raise DamagedCheckpoint(
            f"{path} is damaged, or holds more than weights and plain data: {cause}"
        ) from error
    broken = broken_keys(content["state_dict"])
    if broken:
        raise DamagedCheckpoint(f"{path} is damaged: {broken[0]} is not finite")
    return content


def read_checkpoint(name: str | Path) -> Checkpoint:
    """Read any format. ``Provenance`` and ``Score`` read the parts of ``meta`` that differ."""
    path = locate_checkpoint(name)
    checkpoint = Checkpoint(str(name), path, _read_file(path))
    version = checkpoint.meta.get("mmseg_moe_format", 1)
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade mmseg-moe."
        )
    for key in ("cfg", "config"):  # mmengine would execute these
        checkpoint.meta.pop(key, None)
    _restore_public_parts(checkpoint)
    return checkpoint


def write_safetensors(path: str | Path, state_dict: Mapping[str, Tensor], meta: dict) -> None:
    tensors = {key: tensor.contiguous() for key, tensor in state_dict.items()}
    meta = {**meta, "mmseg_moe_format": FORMAT_VERSION, "sha256": state_digest(tensors)}
    Output(path).write(safetensors.torch.save(tensors, {_METADATA_KEY: json.dumps(meta)}))


@CheckpointLoader.register_scheme(prefixes=["hf://", r".*\.safetensors$"], force=True)
def _load_for_mmengine(filename: str, map_location: str | None = None) -> dict:
    return read_checkpoint(filename).content


def own_terms(checkpoint: Checkpoint) -> dict[str, str]:
    """Return its ``terms`` and ``credit``, as far as it has them."""
    stored = {key: checkpoint.meta[key] for key in ("terms", "credit") if checkpoint.meta.get(key)}
    if stored or checkpoint.path.parent.resolve() != ZOO.resolve():
        return stored
    for metafile in mmengine.load(ROOT / "model-index.yml")["Import"]:  # format 1 stored none
        for entry in mmengine.load(ROOT / metafile)["Models"]:
            if entry["Name"] == checkpoint.path.stem:
                return {"terms": f"{entry['License']}.", "credit": entry["Credit"]}
    return {}


def inherited_terms(parents: Sequence[Checkpoint]) -> list[dict[str, str]]:
    """Return the terms of these models, and of each model behind them, once."""
    every = [t for p in parents for t in (*p.meta.get("inherited_terms", ()), own_terms(p))]
    return list({str(terms): terms for terms in every if terms}.values())
