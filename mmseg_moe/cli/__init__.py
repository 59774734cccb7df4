"""The ``mmseg-moe`` command."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence

from ..errors import InputError
from ..version import __version__
from . import data, mediated, models, runs


def _input_error(error: BaseException | None) -> BaseException | None:
    """mmengine wraps what a constructor raises, so look down the chain."""
    while error is not None and not isinstance(error, InputError):
        error = error.__cause__ or error.__context__
    return error


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="mmseg-moe", description="Mixture-of-experts scene parsing for MMSegmentation."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (runs, data, models, mediated):
        module.register(commands)
    args = parser.parse_args(argv)
    if "local_rank" in args:
        os.environ.setdefault("LOCAL_RANK", str(args.local_rank))
    # MMSeg warns about its own calls, and suggests a binary head to every two-class model.
    warnings.filterwarnings("ignore", message="``build_|For binary segmentation, we suggest")
    try:
        return args.run(args) or 0
    except Exception as error:
        cause = _input_error(error) or (error if isinstance(error, OSError) else None)
        if cause is None:
            raise
        print(f"mmseg-moe: {cause}", file=sys.stderr)
        return 1
