"""MMSeg imports ``mmcv.ops`` unguarded, which fails on mmcv-lite though few models use it."""

import importlib
import importlib.util
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import metadata
from types import ModuleType
from typing import NoReturn


class _MissingExtension(ModuleType):
    def __getattr__(self, name: str) -> Callable[..., NoReturn]:
        if name.startswith("__"):
            raise AttributeError(name)

        def refuse(*args: object, **kwargs: object) -> NoReturn:
            raise RuntimeError(
                f"The op '{name}' needs the compiled mmcv, but mmcv-lite is installed. "
                "Run: pip uninstall mmcv-lite && mim install 'mmcv>=2.1,<2.2'"
            )

        return refuse


def _require_usable_mmcv() -> None:
    lite = "pip install 'mmcv-lite>=2.1,<2.2'"
    compiled = "mim install 'mmcv>=2.1,<2.2'"
    if importlib.util.find_spec("mmcv") is None:
        raise ImportError(f"mmseg-moe needs mmcv. Run: {lite}")
    versions = {}
    for name in ("mmcv", "mmcv-lite"):
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    if len(set(versions.values())) > 1:
        raise ImportError(
            f"mmcv-lite {versions['mmcv-lite']}, which the [standalone] extra installs, and the "
            f"compiled mmcv {versions['mmcv']} have overwritten each other's files. "
            f"Run: pip uninstall -y mmcv mmcv-lite && {compiled}"
        )
    version = importlib.import_module("mmcv").__version__
    if not (2, 0) <= tuple(map(int, re.findall(r"\d+", version)[:2])) < (2, 2):
        raise ImportError(
            f"MMSegmentation 1.2 needs mmcv 2.0 or 2.1, and this is mmcv {version}. "
            f"Run: {compiled if 'mmcv' in versions else lite}"
        )
    engine = importlib.import_module("mmengine").__version__
    if not (0, 10, 3) <= tuple(map(int, re.findall(r"\d+", engine)[:3])) < (0, 11):
        raise ImportError(
            f"mmseg-moe uses private names of mmengine 0.10, and this is {engine}. "
            "Run: pip install 'mmengine>=0.10.3,<0.11'"
        )


def make_mmseg_importable() -> None:
    try:
        if importlib.util.find_spec("cv2"):
            importlib.import_module("cv2")
    except ImportError as error:
        if ".so" not in str(error):
            raise
        raise ImportError(
            f"OpenCV lacks a system library ({error}). "
            "On Debian or Ubuntu, run: apt-get install libgl1 libglib2.0-0"
        ) from error
    _require_usable_mmcv()
    if "mmcv.ops" in sys.modules or importlib.util.find_spec("mmcv._ext") is not None:
        return
    sys.modules["mmcv._ext"] = _MissingExtension("mmcv._ext")
    try:
        importlib.import_module("mmcv.ops")
    finally:
        # Code that probes for the extension must still be told that it is absent.
        del sys.modules["mmcv._ext"]
