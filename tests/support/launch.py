"""The real command, with a clock that the test can move: it runs ahead by the seconds in $TEST_CLOCK."""

import os
import sys
import time

from hermesd_tmp.cli.main import main


def clock():
    try:
        return time.time() + float(os.readlink(os.environ["TEST_CLOCK"]))
    except FileNotFoundError:
        return time.time()


if os.environ.get("TEST_HIDDEN"):
    import apart

    apart.overlook_surroundings()
exec(os.environ.get("TEST_PRELUDE", ""))
sys.exit(main(clock=clock))
