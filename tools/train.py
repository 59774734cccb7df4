"""``mmseg-moe train``, under the name that MMSeg users know."""

import sys

from mmseg_moe_entry import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
