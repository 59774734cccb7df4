"""The configs and the zoo that ship with the package."""

import os
import re
from pathlib import Path

from mmseg_moe_entry.zoo import ROOT

CONFIGS = ROOT / "configs"
ZOO = ROOT / "zoo"

# mmengine's `package::` syntax admits only OpenMMLab's own packages, but it expands variables.
os.environ["MMSEG_MOE_CONFIGS"] = CONFIGS.as_posix()


def base_reference(name: str | Path) -> str:
    """A ``_base_`` path that finds a shipped config wherever the package is installed.

    The default after the colon serves MMSeg's own tools, which read a config before importing us.
    """
    default = CONFIGS.as_posix() if re.fullmatch(r"[\w/.:+@-]+", CONFIGS.as_posix()) else ""
    return f"{{{{$MMSEG_MOE_CONFIGS:{default}}}}}/{Path(name).as_posix()}"
