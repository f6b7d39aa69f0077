"""Locks between threads and processes.

They are flocks on directories that exist anyway, so that taking one needs no free inode, and none is ever stale.
"""

import contextlib
import fcntl
import os
import time
from collections.abc import Callable, Iterator

from hermesd_tmp.errors import Error
from hermesd_tmp.rules.text import shown


def try_lock(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextlib.contextmanager
def holding(directory: str, patience: float, waiting: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Wait for the lock, but not for ever: its holder may have been stopped."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            stack.callback(os.close, fd := os.open(directory, os.O_RDONLY | os.O_DIRECTORY))
            start = time.monotonic()
            while not try_lock(fd):
                if (waited := time.monotonic() - start) > patience:
                    raise Error("busy", f"another process holds a lock on {shown(directory)}", "try again later")
                waiting()
                time.sleep(min(waited / 8, 0.05))
        yield
