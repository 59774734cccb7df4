"""``mmseg-moe test``, under the name that MMSeg users know."""

import sys

from mmseg_moe_entry import main

if __name__ == "__main__":
    sys.exit(main(["test", *sys.argv[1:]]))
