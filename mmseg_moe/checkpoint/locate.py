"""From whatever names a model to a file on this machine."""

import os
import re
from pathlib import Path
from urllib.parse import urlparse

import torch
from mmengine.runner import get_external_models, get_mmcls_models, get_torchvision_models

from mmseg_moe.utils import InputError, cache_folder, file_digest, first_line, text_digest
from mmseg_moe.utils.config import ZOO
from mmseg_moe.utils.files import reporting_unwritable


def not_downloaded(address: str, error: Exception) -> InputError:
    """The Hub's client gives its advice, such as to log in, on later lines."""
    message = " ".join(str(error).split())
    return InputError(
        f"Could not download {address}: {type(error).__name__}: {message} "
        "(a local file can be used in its place)"
    )


def download(url: str, path: Path) -> None:
    """``path`` appears only once it is whole. A download that was stopped goes on where it was."""
    from huggingface_hub.file_download import http_get  # slow to import, and seldom needed
    from huggingface_hub.utils import WeakFileLock

    partial = path.with_name(f"{path.name}.part")
    with reporting_unwritable(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with WeakFileLock(f"{path}.lock"):  # every process of a run asks at once
            if path.exists():
                return
            with partial.open("ab") as stream:
                if stream.tell():  # a server refuses to send the rest of a file that is whole
                    stream.truncate(stream.tell() - 1)
                    stream.seek(0, 2)
                try:
                    http_get(url, stream, resume_size=stream.tell())
                except Exception as error:  # each release has another HTTP library's errors
                    raise not_downloaded(url, error) from error
            partial.replace(path)


PUBLISHED_NAME = "model.safetensors"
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


def chosen_checkpoint(work_dir: str | Path) -> Path | None:
    """Return the one that a work directory stands for: its best, or else its last."""
    return next(iter(best_checkpoints(work_dir) or run_checkpoints(work_dir)), None)


def download_from_hub(address: str) -> Path:
    from huggingface_hub import hf_hub_download, parse_hf_uri  # slow to import, and seldom needed

    try:
        uri = parse_hf_uri(address)
    except ValueError as error:
        raise InputError(
            f"{address}: expected hf://OWNER/REPOSITORY[@REVISION][/FILE]. {error}"
        ) from error
    file = uri.path_in_repo or PUBLISHED_NAME
    try:
        return Path(hf_hub_download(uri.id, file, repo_type=uri.type, revision=uri.revision))
    except Exception as error:  # each release of the client has another HTTP library's errors
        raise not_downloaded(address, error) from error


def _download_once(url: str) -> Path:
    name = Path(urlparse(url).path).name
    # torch's cache goes by file name alone, which is proof only where that holds a hash.
    shared = Path(torch.hub.get_dir(), "checkpoints", name)
    digest = re.search(r"-([0-9a-f]{8,})\.", name)
    if digest and os.path.isfile(shared) and file_digest(shared).startswith(digest[1]):
        return shared
    path = cache_folder("downloads") / f"{text_digest(url)[:16]}{Path(name).suffix}"
    if not path.exists():
        download(url, path)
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
        except (ImportError, RuntimeError, AttributeError) as error:  # or it does not suit torch
            raise InputError(
                f"{name} needs a working torchvision ({first_line(error)}). "
                f"Name a file, or try hf://timm/{entry}.tv_in1k"
            ) from error
    if name.startswith(("https://", "http://")):
        return _download_once(name)
    path = Path(name).expanduser()
    # A model published into its work directory may be older than these.
    for candidate in (
        chosen_checkpoint(path) or path,
        path / PUBLISHED_NAME,
        ZOO / f"{name}.safetensors",
    ):
        if candidate.is_file():
            return candidate
    if path.is_dir():
        raise InputError(f"{name} holds neither {PUBLISHED_NAME} nor a training checkpoint")
    zoo = ", ".join(sorted(file.stem for file in ZOO.glob("*.safetensors")))
    raise InputError(f"{name} is not a file, a folder, an hf:// address or a zoo model ({zoo})")
