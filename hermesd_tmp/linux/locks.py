"""Locks between threads and processes.

They are flocks on directories that exist anyway, so that taking one needs no free inode, and none is ever stale.
"""

import fcntl
import time
from collections.abc import Callable


def try_lock(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def lock(fd: int, patience: float, waiting: Callable[[], None] = lambda: None) -> bool:
    """Wait for the lock, but not for ever: its holder may have been stopped."""
    if try_lock(fd):
        return True
    start = time.monotonic()
    while not try_lock(fd):
        waited = time.monotonic() - start
        if waited > patience:
            return False
        waiting()
        time.sleep(min(waited / 8, 0.05))
    return True


def unlock(fd: int) -> None:
    fcntl.flock(fd, fcntl.LOCK_UN)
