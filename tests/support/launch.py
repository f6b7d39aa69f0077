"""The real command, with a clock that the test can move: it runs ahead by the seconds in $TEST_CLOCK."""

import os
import sys
import time

from hermesd_tmp.cache.runtime import Runtime
from hermesd_tmp.cli.main import main


def clock():
    try:
        return time.time() + float(os.readlink(os.environ["TEST_CLOCK"]))
    except FileNotFoundError:
        return time.time()


Runtime.__init__.__defaults__ = (clock, *Runtime.__init__.__defaults__[1:])
if "serve" in sys.argv:
    from hermesd_tmp.daemon.main import serve

    serve.__defaults__ = (clock,)
exec(os.environ.get("TEST_PRELUDE", ""))
sys.exit(main())
