"""MMSeg imports ``mmcv.ops`` unguarded, which fails on mmcv-lite though few models use it."""

import importlib
import importlib.util
import sys
from collections.abc import Callable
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


def make_mmseg_importable() -> None:
    if importlib.util.find_spec("mmcv") is None:
        raise ImportError("mmseg-moe needs mmcv. Run: pip install 'mmcv-lite>=2.1,<2.2'")
    try:
        importlib.import_module("cv2")
    except ImportError as error:
        if ".so" not in str(error):
            raise
        raise ImportError(
            f"OpenCV lacks a system library ({error}). "
            "On Debian or Ubuntu, run: apt-get install libgl1 libglib2.0-0"
        ) from error
    if "mmcv.ops" in sys.modules or importlib.util.find_spec("mmcv._ext") is not None:
        return
    sys.modules["mmcv._ext"] = _MissingExtension("mmcv._ext")
    try:
        importlib.import_module("mmcv.ops")
    finally:
        # Code that probes for the extension must still be told that it is absent.
        del sys.modules["mmcv._ext"]
