"""The loop never waits. Code that may have to says so first, and the loop runs the call again on another thread.

So whatever comes before `may_wait()` in a call has to be safe to repeat.
"""

import threading

_thread = threading.local()


class WouldWait(Exception):
    pass


def forbid_waiting() -> None:
    """On this thread, from now on."""
    _thread.must_not_wait = True


def may_wait() -> None:
    if getattr(_thread, "must_not_wait", False):
        raise WouldWait
