"""Calls that the standard library lacks, at least in a Python built against an old glibc, such as conda's."""

import ctypes
import os

_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434  # the same on every architecture but Alpha and MIPS
_MFD_CLOEXEC = 1
_libc = ctypes.CDLL(None, use_errno=True)
_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)


def pidfd_open(pid: int) -> int:
    return _checked(_libc.syscall(*map(ctypes.c_long, (_PIDFD_OPEN, pid, 0))))


def pidfd_send_signal(fd: int, number: int) -> None:
    _checked(_libc.syscall(*map(ctypes.c_long, (_PIDFD_SEND_SIGNAL, fd, number, 0, 0))))


def memfd_create(name: str) -> int:
    return _checked(_libc.memfd_create(name.encode(), _MFD_CLOEXEC))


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
