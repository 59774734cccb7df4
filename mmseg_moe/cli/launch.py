"""torchrun, ending with the cause of a failure, once, in place of its own report."""

import logging
import os
import sys
import tempfile
from pathlib import Path

from torch.distributed import run
from torch.distributed.elastic.multiprocessing.api import SignalException
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

from ..console import show
from . import LAST_WORDS


def main() -> int:
    logging.disable(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        os.environ[LAST_WORDS], status = folder, 0
        try:
            run.run(run.parse_args(sys.argv[1:]))
        except ChildFailedError as failure:
            code = failure.get_first_failure()[1].exitcode
            status = code if code > 0 else 128 - code
        except SignalException as stop:
            status = 128 + stop.sigval
        files = sorted(Path(folder).iterdir(), key=os.path.getmtime)
        words = list(dict.fromkeys(file.read_text("utf-8") for file in files))
    causes = [text for text in words if text.startswith("mmseg-moe:")] or words
    if status:
        show(max(causes, key=len, default=f"A process failed, with status {status}."), sys.stderr)
    return status


if __name__ == "__main__":
    sys.exit(main())
