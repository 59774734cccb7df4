"""Downloading a file by its address."""

from pathlib import Path

from .errors import InputError
from .files import reporting_unwritable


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
