"""System calls that the standard library lacks, at least in conda's Python, and two that need wrapping."""

import contextlib
import ctypes
import os
from collections.abc import Iterator

_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434  # the same on every architecture but Alpha and MIPS
_MFD_CLOEXEC = 1
libc = ctypes.CDLL(None, use_errno=True)
_trim = getattr(libc, "malloc_trim", None)


def pidfd_open(pid: int) -> int:
    return _checked(libc.syscall(*map(ctypes.c_long, (_PIDFD_OPEN, pid, 0))))


def pidfd_send_signal(fd: int, number: int) -> None:
    _checked(libc.syscall(*map(ctypes.c_long, (_PIDFD_SEND_SIGNAL, fd, number, 0, 0))))


def memfd_create(name: str) -> int:
    return _checked(libc.memfd_create(name.encode(), _MFD_CLOEXEC))


@contextlib.contextmanager
def closing_fd(fd: int) -> Iterator[int]:
    try:
        yield fd
    finally:
        os.close(fd)


def link_of(path: str, directory: int | None = None) -> str:
    """Where a symlink leads, or an empty string if that cannot be read."""
    try:
        return os.readlink(path, dir_fd=directory)
    except OSError:
        return ""


def last_error() -> OSError:
    """Of a C library that was loaded with `use_errno`."""
    return OSError(number := ctypes.get_errno(), os.strerror(number))


def _checked(result: int) -> int:
    if result < 0:
        raise last_error()
    return result


def trim_heap() -> None:
    """Hand freed memory back to the kernel, which glibc does not do for the middle of its heap."""
    if _trim:
        _trim(0)
