import sys

from mmseg_moe_entry import main

sys.exit(main())
