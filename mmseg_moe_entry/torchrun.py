"""torchrun, ending with the cause of a failure, once, in place of its own report."""

import logging
import os
import shlex
import sys
import tempfile
from argparse import Namespace
from pathlib import Path

import torch
from torch.distributed import run
from torch.distributed.elastic.multiprocessing.api import SignalException
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

from . import EXIT_MESSAGES


def _too_many_processes(args: Namespace) -> str | None:
    """The message for more processes than GPUs, with the command that would work."""
    gpus = torch.cuda.device_count()
    if not (gpus and args.nproc_per_node.isdigit() and int(args.nproc_per_node) > gpus):
        return None
    script = Path(args.training_script)
    words = args.training_script_args[:-2]  # the script adds `--launcher pytorch`
    words.insert(1 if script.stem == "train" else 2, str(gpus))
    command = shlex.join([str(script.with_name(f"dist_{script.stem}.sh")), *words])
    return (
        f"mmseg-moe: {args.nproc_per_node} processes need a GPU each, and this machine has {gpus}. "
        f"Run: {command}"
    )


def main() -> int:
    args = run.parse_args(sys.argv[1:])
    refusal = _too_many_processes(args)
    if refusal:
        print(refusal, file=sys.stderr)
        return 1
    logging.disable(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        os.environ[EXIT_MESSAGES] = folder
        status = 0
        try:
            run.run(args)
        except ChildFailedError as failure:
            code = failure.get_first_failure()[1].exitcode
            status = code if code > 0 else 128 - code
        except SignalException as stop:
            status = 128 + stop.sigval
        files = sorted(Path(folder).iterdir(), key=os.path.getmtime)
        messages = list(dict.fromkeys(file.read_text("utf-8") for file in files))
    causes = [text for text in messages if text.startswith("mmseg-moe:")] or messages
    if status:
        print(
            max(causes, key=len, default=f"A process failed, with status {status}."),
            file=sys.stderr,
        )
    return status


if __name__ == "__main__":
    sys.exit(main())
