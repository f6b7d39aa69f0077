"""Locks between threads and processes: each is one byte of a home's directory.

So taking one needs no free inode, none is ever stale, and a flock that somebody holds on the same directory has no
effect. A directory only takes read locks, so the holder is whoever set one and then found nobody else's.
"""

import contextlib
import fcntl
import os
import struct
import time
from collections.abc import Callable, Iterator
from enum import IntEnum

from hermesd_tmp.errors import Error
from hermesd_tmp.linux.process import read_proc
from hermesd_tmp.linux.syscalls import closing_fd
from hermesd_tmp.linux.waiting import may_wait
from hermesd_tmp.text import shown

_RANGE = struct.Struct("hhqqi0q")  # struct flock


class Lock(IntEnum):
    DAEMON = 0x4845_5200  # on the root home, for the daemon's lifetime
    CLEANUP = 0x4845_5202  # see `Store.cleanup_lock`
    ENTRIES = 0x4845_5204  # see `Store.entry_lock`
    LEASES = 0x4845_5206
    CACHE_DIRS = 0x4845_5208


class Locked(Error):
    """Another process has the lock, and nothing has been done."""


def take(fd: int, lock: Lock, patience: float, waiting: Callable[[], None] = lambda: None) -> bool:
    """Wait for the lock, but not for ever: its holder may have been stopped. Closing `fd` gives it back."""
    start = time.monotonic()
    while not _try(fd, lock):
        may_wait()
        if (waited := time.monotonic() - start) > patience:
            return False
        waiting()
        time.sleep(min(waited / 8, 0.05) * os.urandom(1)[0] / 128)  # uneven, as two takers both step back
    return True


@contextlib.contextmanager
def holding(home: str, lock: Lock, patience: float, waiting: Callable[[], None] = lambda: None) -> Iterator[None]:
    try:
        fd = os.open(home, os.O_RDONLY | os.O_DIRECTORY)
    except FileNotFoundError:
        fd = None
    with contextlib.nullcontext() if fd is None else closing_fd(fd):
        if fd is not None and not take(fd, lock, patience, waiting):
            message = f"another hermesd-tmp process is at work in {shown(home)}"
            raise Locked("busy", message, "try again; if it has been stopped, let it go on or end it")
        yield


def is_held(home: str, lock: Lock) -> bool:
    """Without taking it, which could turn away whoever wants it just then."""
    try:
        fd = os.open(home, os.O_RDONLY | os.O_DIRECTORY)
    except OSError:
        return False
    with closing_fd(fd):
        return _is_taken(fd, lock, own=0)


def _try(fd: int, lock: Lock) -> bool:
    fcntl.fcntl(fd, fcntl.F_OFD_SETLK, _RANGE.pack(fcntl.F_RDLCK, 0, lock, 1, 0))
    if not _is_taken(fd, lock, own=1):
        return True
    fcntl.fcntl(fd, fcntl.F_OFD_SETLK, _RANGE.pack(fcntl.F_UNLCK, 0, lock, 1, 0))
    return False


def _is_taken(fd: int, lock: Lock, own: int) -> bool:
    other = _RANGE.unpack(fcntl.fcntl(fd, fcntl.F_OFD_GETLK, _RANGE.pack(fcntl.F_WRLCK, 0, lock, 1, 0)))
    if other[0] == fcntl.F_UNLCK or other[2:4] == (lock, 1):
        return bool(other[0] != fcntl.F_UNLCK)
    # Another program's lock on the whole directory is all that the kernel reports, so count ours in its list.
    return read_proc("/proc/locks").count(b":%d %d %d\n" % (os.fstat(fd).st_ino, lock, lock)) > own
