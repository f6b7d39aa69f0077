"""The clock that dates files."""

import ctypes
import os
import struct

_statx = getattr(ctypes.CDLL(None), "statx", None)
_STATX = struct.Struct("=I76xqI")  # of struct statx: the mask, and stx_btime
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME = -100, 0x100, 0x800


def file_time() -> float:
    """What a file that is written now gets as its ctime. The kernel takes that from a coarser clock than `time`."""
    reader, writer = os.pipe()
    try:
        return os.fstat(reader).st_ctime
    finally:
        os.close(reader)
        os.close(writer)


def birth_time(directory: int | None, name: str) -> float | None:
    """When a file was made, which no rename, write or `touch` changes. None if it is gone, or that is not recorded."""
    found = ctypes.create_string_buffer(256)
    at = _AT_FDCWD if directory is None else directory
    if _statx is None or _statx(at, os.fsencode(name), _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, found):
        return None
    mask, seconds, nanoseconds = _STATX.unpack_from(found)
    return float(seconds + nanoseconds / 1e9) if mask & _STATX_BTIME and seconds else None
