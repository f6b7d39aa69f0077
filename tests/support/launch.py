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


if hidden := os.environb.get(b"TEST_HIDDEN"):
    from hermesd_tmp.linux import uses

    uses._ALWAYS_CLOSED += tuple(hidden.split(b"/"))
exec(os.environ.get("TEST_PRELUDE", ""))
sys.exit(main(clock=clock))
