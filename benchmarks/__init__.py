"""Measurements behind the docs. Run each from the repository root: python -m benchmarks.NAME"""

import mmseg_moe
