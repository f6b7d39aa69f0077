"""What the os module lacks for files and file systems."""

import ctypes
import errno
import os
import struct

from hermesd_tmp.linux.space import magic_of
from hermesd_tmp.linux.syscalls import last_error

FULL = (errno.ENOSPC, errno.EDQUOT)

_libc = ctypes.CDLL(None, use_errno=True)
_fallocate = getattr(_libc, "fallocate64", None) or _libc.fallocate
_fallocate.argtypes = [ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64]
_PUNCH_HOLE_KEEP_SIZE = 0x02 | 0x01
_RENAME_NOREPLACE = 1
_RAM_MAGIC = (0x01021994, 0x858458F6)  # tmpfs, ramfs
_statx = getattr(ctypes.CDLL(None), "statx", None)
_STATX = struct.Struct("=I76xqI")  # of struct statx: the mask, and stx_btime
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME = -100, 0x100, 0x800


def refusal_at(directory: str, size: int = 65536) -> int:
    """ENOSPC or EDQUOT if a small new file does not fit there, else 0. Only trying shows every quota."""
    try:
        fd = os.open(directory, os.O_TMPFILE | os.O_WRONLY, 0o600)
        try:
            os.posix_fallocate(fd, 0, size)
        finally:
            os.close(fd)
    except OSError as error:
        if error.errno in FULL:
            return error.errno
    return 0


def is_ram(path: str) -> bool:
    return magic_of(path) in _RAM_MAGIC


def sync_file_system(path: str) -> None:
    while not os.path.isdir(path):
        path = os.path.dirname(path)
    fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    _libc.syncfs(fd)
    os.close(fd)


def punch_hole(fd: int, offset: int, length: int) -> None:
    """Free a range's blocks. The file's size and every writer's offset stay as they are."""
    if _fallocate(fd, _PUNCH_HOLE_KEEP_SIZE, offset, length):
        raise last_error()


def rename_noreplace(source_dir: int, source: str, target_dir: int, target: str) -> None:
    """Rename, or raise FileExistsError. Atomic wherever the C library and the file system allow."""
    if hasattr(_libc, "renameat2"):
        if not _libc.renameat2(source_dir, os.fsencode(source), target_dir, os.fsencode(target), _RENAME_NOREPLACE):
            return
        if (error := last_error()).errno not in (errno.EINVAL, errno.ENOSYS):
            raise error
    if exists(target_dir, target):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST))
    os.rename(source, target, src_dir_fd=source_dir, dst_dir_fd=target_dir)


def exists(directory: int | None, name: str) -> bool:
    """Raises where the answer is not known."""
    try:
        os.lstat(name, dir_fd=directory)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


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
