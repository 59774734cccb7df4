"""Mixture-of-experts scene parsing for MMSegmentation. Importing it registers every part."""

import os
import sys

from .version import __version__

__all__ = ["__version__", "load_model"]

# Our own command imports the parts once it needs them, so that `--help` does not wait for torch.
_program = os.path.basename(sys.argv[0] if sys.argv else "").removesuffix(".exe")
if _program == "-m":  # Python is still looking for the module
    _program = sys.orig_argv[-len(sys.argv)].removeprefix("-m")
if _program not in ("mmseg-moe", "mmseg_moe", "mmseg_moe.cli.launch"):
    from .parts import load_model
