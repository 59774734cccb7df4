"""``train``, with its options as JSON on standard input. ``compare`` starts its runs so."""

import sys
from argparse import Namespace

from mmseg_moe.checkpoint.stored_config import config_from_json

from . import run

if __name__ == "__main__":
    sys.exit(run(Namespace(command="train", more_data=[], **config_from_json(sys.stdin.read()))))
