"""``prepare``: a public data set, ready for the shipped configs."""

from pathlib import Path

from mmseg_moe.datasets.prepare import BENCHMARKS
from mmseg_moe.utils.errors import InputError
from mmseg_moe.utils.files import locked


def prepare(
    name: str, data_root: str | Path | None = None, archives: str | Path | None = None
) -> dict[str, int]:
    """Download, verify, unpack and convert a data set, and return the size of each split.

    Args:
        name: ``'voc'``, which includes SBD, or ``'ade20k'``.
        data_root: By default, where the configs expect it.
        archives: The folder in which archives are looked for, and into which they are downloaded.
    """
    if name not in BENCHMARKS:
        raise InputError(f"prepare takes {' or '.join(BENCHMARKS)}, not {name!r}")
    benchmark = BENCHMARKS[name]
    root = Path(data_root or benchmark.root).expanduser()
    folder = Path(archives).expanduser() if archives else root.parent / "archives"
    if archives and not folder.is_dir():
        raise InputError(f"--archives takes a folder, and {archives} is none")
    with locked(root):
        return benchmark.prepare(root, folder)
