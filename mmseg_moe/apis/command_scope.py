"""What holds for the length of one command, from the command line or from Python."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from mmseg_moe.datasets.folder_scan import scanning_once
from mmseg_moe.utils.console import forget_notes


@contextmanager
def running_command() -> Iterator[None]:
    with warnings.catch_warnings(), scanning_once():
        # MMSeg warns of its own calls, and suggests a binary head to every two-class model.
        warnings.filterwarnings("ignore", "``build_|For binary segmentation|Default ``avg_non")
        warnings.filterwarnings("ignore", "", FutureWarning, "mmengine|mmcv|mmseg|torch")
        try:
            yield
        finally:
            forget_notes()
