"""Writes format-2.tar.gz and interface.json. Later code has to live with both.

Run it on commit 7415669 alone, with that commit installed, and with this folder's two scripts copied in.

usage: PYTHONPATH=tests:tests/released python tests/released/write_format_2.py
"""

import sys

from support.world import REPO
from write_format_1 import main

if __name__ == "__main__":
    import support.world

    support.world.IS_ROOT = False  # as the user who can read the clone
    main([sys.executable, str(REPO / "tests/support/launch.py")], "format-2.tar.gz")
