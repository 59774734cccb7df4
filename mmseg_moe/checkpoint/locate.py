"""From whatever names a model to a file on this machine."""

import os
import re
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import urlopen

import torch
from mmengine.runner import get_external_models, get_mmcls_models, get_torchvision_models

from mmseg_moe.utils.console import track
from mmseg_moe.utils.errors import InputError, first_line
from mmseg_moe.utils.files import atomic_write, cache_folder, file_digest, text_digest
from mmseg_moe.utils.paths import ZOO

PUBLISHED_NAME = "model.safetensors"
TIMEOUT_SECONDS = 30
_CATALOGUES = {
    "open-mmlab": get_external_models,
    "openmmlab": get_external_models,
    "mmcls": get_mmcls_models,
    "torchvision": get_torchvision_models,
}


def _numbered(folder: str | Path, pattern: str) -> list[Path]:
    """Newest first. Names stay right if the folder moves or a run is killed."""
    matches = ((re.fullmatch(pattern, path.name), path) for path in Path(folder).glob("*.pth"))
    return [path for _, path in sorted(((int(m[1]), p) for m, p in matches if m), reverse=True)]


def run_checkpoints(work_dir: str | Path) -> list[Path]:
    """What a run could be resumed from, newest first."""
    found = _numbered(work_dir, r"(?:iter|epoch)_(\d+)\.pth")
    pointer = Path(work_dir, "last_checkpoint")  # for a hook with its own folder or file names
    if not found and pointer.is_file():
        named = Path(pointer.read_text().strip())  # the folder may be a copy of that one
        found = [path for path in (Path(work_dir, named.name), named) if path.is_file()][:1]
    return found


def best_checkpoints(work_dir: str | Path) -> list[Path]:
    found = _numbered(work_dir, r"best_.+_(?:iter|epoch)_(\d+)\.pth")
    return sorted(found, key=lambda path: not path.name.startswith("best_mIoU"))


def _not_downloaded(address: str, error: Exception) -> InputError:
    return InputError(
        f"Could not download {address}: {type(error).__name__}: {first_line(error)} "
        "(a local file can be named in its place)"
    )


def download_from_hub(address: str) -> Path:
    from huggingface_hub import hf_hub_download  # slow to import, and seldom needed

    revision = r"refs/(?:pr|convert|heads|tags)/[^/]+|[^/]+"
    match = re.fullmatch(rf"hf://([^/@]+/[^/@]+)(?:@({revision}))?(?:/(.*))?", address)
    if not match:
        raise InputError(f"{address}: expected hf://OWNER/REPOSITORY[@REVISION][/FILE]")
    try:
        return Path(hf_hub_download(match[1], match[3] or PUBLISHED_NAME, revision=match[2]))
    except Exception as error:  # each release of the client has another HTTP library's errors
        raise _not_downloaded(address, error) from error


def _download(url: str) -> Path:
    name = Path(urlparse(url).path).name
    # torch's cache goes by file name alone, which is proof only where that holds a hash.
    shared, digest = (
        Path(torch.hub.get_dir(), "checkpoints", name),
        re.search(r"-([0-9a-f]{8,})\.", name),
    )
    if digest and os.path.isfile(shared) and file_digest(shared).startswith(digest[1]):
        return shared
    path = cache_folder("downloads") / f"{text_digest(url)[:16]}{Path(name).suffix}"
    if not path.exists():
        with atomic_write(path) as stream:
            try:
                with urlopen(url, timeout=TIMEOUT_SECONDS) as response:
                    size = int(response.headers.get("Content-Length") or 0)
                    blocks = iter(lambda: response.read(2**20), b"")
                    stream.writelines(track(blocks, f"Downloading {name}, MB", size // 2**20 + 1))
                if stream.tell() < size:
                    raise OSError(f"it ended after {stream.tell()} of {size} bytes")
            except Exception as error:
                raise _not_downloaded(url, error) from error
    return path


def locate_checkpoint(model: str | Path) -> Path:
    """Resolve a file, a work directory, a published folder, a zoo name or an address."""
    name: str = str(model)
    if name.startswith("hf://"):
        return download_from_hub(name)
    scheme, _, entry = name.partition("://")
    if entry and scheme in _CATALOGUES:
        try:
            name = _CATALOGUES[scheme]()[entry]
        except KeyError:
            raise InputError(f"mmengine's list of {scheme}:// models has no {entry!r}") from None
        except Exception as error:  # torchvision is absent, or does not suit this torch
            raise InputError(
                f"{name} needs a working torchvision ({first_line(error)}). "
                f"Name a file, or try hf://timm/{entry}.tv_in1k"
            ) from error
    if name.startswith(("https://", "http://")):
        return _download(name)
    path = Path(name).expanduser()
    # A model published into its work directory may be older than these.
    if path.is_dir() and (chosen := best_checkpoints(path) or run_checkpoints(path)):
        return chosen[0]
    for candidate in (path, path / PUBLISHED_NAME, ZOO / f"{name}.safetensors"):
        if candidate.is_file():
            return candidate
    if path.is_dir():
        raise InputError(f"{name} holds neither {PUBLISHED_NAME} nor a training checkpoint")
    zoo = ", ".join(sorted(file.stem for file in ZOO.glob("*.safetensors")))
    raise InputError(f"{name} is not a file, a folder, an hf:// address or a zoo model ({zoo})")
