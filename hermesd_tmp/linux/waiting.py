"""The loop never waits. Code that may have to says so first, and the loop runs the call again on another thread.

So whatever comes before `may_wait()` in a call has to be safe to repeat.
"""

import threading
import time
from collections.abc import Callable

from hermesd_tmp.protocol import Json

_FRESH_FIGURES = 0.5
POOL_DEADLINE = 15.0  # after this, the call is given up
_thread = threading.local()


class WouldWait(Exception):
    pass


def forbid_waiting() -> None:
    """On this thread, from now on."""
    _thread.must_not_wait = True


def may_wait() -> None:
    if getattr(_thread, "must_not_wait", False):
        raise WouldWait


def once_measured(status: Callable[[], Json]) -> Json:
    """The method never waits for a scan. A person would rather wait a moment than read old figures."""
    result = status()
    measured_at, deadline = result["measured_at"], time.monotonic() + _FRESH_FIGURES
    while result["refreshing"] and result["measured_at"] == measured_at and time.monotonic() < deadline:
        time.sleep(0.02)
        result = status()
    return result
