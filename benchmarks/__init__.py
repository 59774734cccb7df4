"""Measurements behind the docs. Run each from the repository root: python -m benchmarks.NAME"""

import mmseg_moe  # noqa: F401  (before MMSeg, which needs it on mmcv-lite)
