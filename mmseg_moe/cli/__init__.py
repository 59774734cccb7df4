"""The ``mmseg-moe`` command. ``arguments`` has what it takes, and ``commands`` what it does."""

import os
import signal
import sys
import traceback
import warnings
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from ..console import close_bars, say, show
from ..errors import Stopped, find_cause
from .arguments import make_parser

# A launcher names a folder here, and prints once what its processes leave in it.
LAST_WORDS = "MMSEG_MOE_LAST_WORDS"


def _end(message: str, status: int) -> int:
    close_bars()
    if folder := os.environ.get(LAST_WORDS):
        Path(folder, str(os.getpid())).write_text(message, "utf-8", "backslashreplace")
    else:
        show(message, sys.stderr)
    return status


def main(argv: Sequence[str] | None = None) -> int:
    args = make_parser().parse_args(argv)
    if getattr(args, "launcher", None) not in ("slurm", "mpi"):
        return _run(args)
    try:
        status = _run(args)
    except Exception:
        traceback.print_exc()
        status = 1
    if status and "WORLD_SIZE" in os.environ:
        os._exit(status)  # Python's own exit would wait for the other processes
    return status


def _run(args: Namespace) -> int:
    if args.command == "zoo":
        from ..zoo import zoo_table

        say(zoo_table())
        return 0
    if "local_rank" in args:
        os.environ.setdefault("LOCAL_RANK", str(args.local_rank))
    # The host warns of its own calls, and suggests a binary head to every two-class model.
    warnings.filterwarnings("ignore", message="``build_|For binary segmentation|Default ``avg_non")
    warnings.filterwarnings("ignore", category=FutureWarning, module="mmengine|mmcv|mmseg|torch")
    try:
        try:
            from . import commands
        except ImportError as error:
            return _end(f"mmseg-moe: {error}", 1)
        return commands.run(args) or 0
    except KeyboardInterrupt as stop:
        stop = stop if isinstance(stop, Stopped) else Stopped(signal.SIGINT)
        return _end(str(stop), stop.status)
    except Exception as error:
        if not (cause := find_cause(error)):
            raise
        return _end(f"mmseg-moe: {cause}", 1)
