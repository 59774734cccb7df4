"""The ``mmseg-moe`` command: a thin layer over ``apis``. ``mmseg_moe_entry`` parses its line."""

import os
import signal
import sys
import traceback
import uuid
from argparse import Namespace
from pathlib import Path

from mmengine.logging import MMLogger

from mmseg_moe.apis.arguments import running_command
from mmseg_moe.engine.process_group import end_processes, watch_peers
from mmseg_moe.utils import Stopped, find_cause, show
from mmseg_moe.utils.console import close_bars, printable

from . import commands

TRACEBACK = "MMSEG_MOE_TRACEBACK"


def _fail(args: Namespace, message: str, status: int) -> int:
    close_bars()
    if os.environ.get(TRACEBACK):
        traceback.print_exc()
    folder = getattr(args, "exit_messages", None)
    if folder:
        Path(folder, str(os.getpid())).write_text(printable(message), "utf-8", "backslashreplace")
    else:
        show(message, sys.stderr)
    return status


def _run_command(args: Namespace) -> int:
    """Turn a user's mistake or a signal into a message and an exit status."""
    try:
        with running_command():
            status = getattr(commands, args.command)(args)
        end_processes()
        return status or 0
    except Stopped as stop:
        return _fail(args, str(stop), stop.status)
    except KeyboardInterrupt:
        return _fail(args, "Stopped.", 128 + signal.SIGINT)
    except Exception as error:
        cause = find_cause(error)
        if cause is None:
            raise
        hint = f" ({TRACEBACK}=1 shows where)" if isinstance(cause, OSError) else ""
        return _fail(args, f"mmseg-moe: {cause}{hint}", 1)


def run(args: Namespace) -> int:
    if "local_rank" in args:
        os.environ.setdefault("LOCAL_RANK", str(args.local_rank))
    MMLogger.get_instance(uuid.uuid4().hex, log_level="ERROR")  # until a run opens its own log
    if getattr(args, "launcher", None) not in ("slurm", "mpi"):
        return _run_command(args)
    watch_peers()
    try:
        status = _run_command(args)
    except Exception:
        traceback.print_exc()
        status = 1
    if status and "WORLD_SIZE" in os.environ:
        os._exit(status)  # Python's own exit would wait for the other processes
    return status
