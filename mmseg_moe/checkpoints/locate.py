"""From whatever names a model to a file on this machine."""

import re
from pathlib import Path
from urllib.parse import urlparse

import torch
from mmengine.runner import get_external_models, get_mmcls_models, get_torchvision_models

from ..errors import InputError
from ..resources import ZOO

PUBLISHED_NAME = "model.safetensors"
_CATALOGUES = {
    "open-mmlab": get_external_models,
    "openmmlab": get_external_models,
    "mmcls": get_mmcls_models,
    "torchvision": get_torchvision_models,
}


def latest_checkpoint(work_dir: str | Path) -> Path | None:
    """Go by the files' names, which stay right if the folder moves or a run is killed."""
    numbered = {
        int(match[1]): path
        for path in Path(work_dir).glob("*.pth")
        if (match := re.fullmatch(r"(?:iter|epoch)_(\d+)\.pth", path.name))
    }
    if numbered:
        return numbered[max(numbered)]
    pointer = Path(work_dir, "last_checkpoint")  # for a hook with its own folder or file names
    if pointer.is_file() and (path := Path(pointer.read_text().strip())).is_file():
        return path
    return None


def _download_from_hub(address: str) -> Path:
    from huggingface_hub import hf_hub_download  # slow to import, and seldom needed

    match = re.fullmatch(r"hf://([^/@]+/[^/@]+)(?:@([^/]+))?(?:/(.*))?", address)
    if not match:
        raise InputError(f"{address}: expected hf://OWNER/REPOSITORY[@REVISION][/FILE]")
    try:
        return Path(hf_hub_download(match[1], match[3] or PUBLISHED_NAME, revision=match[2]))
    except (OSError, ValueError) as error:
        raise InputError(
            f"Could not download {address}: {error}\nA local file can be named in its place."
        ) from error


def _download(url: str) -> Path:
    path = Path(torch.hub.get_dir(), "checkpoints", Path(urlparse(url).path).name)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.hub.download_url_to_file(url, str(path))
    return path


def locate_checkpoint(model: str | Path) -> Path:
    """Resolve a file, a work directory, a published folder, a zoo name or an address."""
    name: str = str(model)
    if name.startswith("hf://"):
        return _download_from_hub(name)
    scheme, _, entry = name.partition("://")
    if entry and scheme in _CATALOGUES:
        name = _CATALOGUES[scheme]().get(entry, name)
    if name.startswith(("https://", "http://")):
        return _download(name)
    path = Path(name).expanduser()
    if path.is_dir() and (latest := latest_checkpoint(path)):
        return latest  # a model published into its work directory may be older
    for candidate in (path, path / PUBLISHED_NAME, ZOO / f"{name}.safetensors"):
        if candidate.is_file():
            return candidate
    if path.is_dir():
        raise InputError(f"{name} holds neither {PUBLISHED_NAME} nor a training checkpoint")
    zoo = ", ".join(sorted(file.stem for file in ZOO.glob("*.safetensors")))
    raise InputError(f"{name} is not a file, a folder, an hf:// address or a zoo model ({zoo})")
