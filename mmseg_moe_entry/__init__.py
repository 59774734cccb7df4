"""Where the ``mmseg-moe`` command starts.

Importing ``mmseg_moe`` registers every part with MMSeg, which takes seconds. This package stands
outside it, so that ``--help`` and a mistyped argument are answered at once.
"""

import os
import sys
from collections.abc import Sequence

from .parser import make_parser

# A launcher names a folder here, and prints once the messages that its processes leave in it.
EXIT_MESSAGES = "MMSEG_MOE_EXIT_MESSAGES"


def main(argv: Sequence[str] | None = None) -> int:
    args = make_parser().parse_args(argv)
    if args.command == "zoo":
        from .zoo import zoo_table

        print(zoo_table())
        return 0
    try:
        from mmseg_moe.cli import run
    except ImportError as error:  # mmcv or OpenCV is missing, and the message says what to install
        print(f"mmseg-moe: {error}", file=sys.stderr)
        return 1
    args.exit_messages = os.environ.get(EXIT_MESSAGES)
    return run(args)
