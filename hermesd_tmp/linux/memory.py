"""Handing freed memory back to the kernel, which glibc does not do for the middle of its heap."""

import ctypes

_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)


def give_back() -> None:
    if _trim:
        _trim(0)
