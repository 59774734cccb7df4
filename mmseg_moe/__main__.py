import sys

from mmseg_moe.cli import main

sys.exit(main())
