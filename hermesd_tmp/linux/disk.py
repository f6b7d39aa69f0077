"""What the os module lacks for files and file systems."""

import ctypes
import errno
import os
import struct

from hermesd_tmp.linux.space import magic_of
from hermesd_tmp.linux.syscalls import closing_fd, last_error, libc

FULL = (errno.ENOSPC, errno.EDQUOT)

_fallocate = getattr(libc, "fallocate64", None) or libc.fallocate
_fallocate.argtypes = [ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64]
_PUNCH_HOLE_KEEP_SIZE = 0x02 | 0x01
_RENAME_NOREPLACE = 1
_RAM_MAGIC = (0x01021994, 0x858458F6)  # tmpfs, ramfs
_statx = getattr(libc, "statx", None)
_STATX = struct.Struct("=I76xqI")  # of struct statx: the mask, and stx_btime
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME = -100, 0x100, 0x800


def refusal_at(directory: str, size: int = 65536) -> int:
    """ENOSPC or EDQUOT if a small new file does not fit there, else 0. Only trying shows every quota."""
    try:
        with closing_fd(os.open(directory, os.O_TMPFILE | os.O_WRONLY, 0o600)) as fd:
            os.posix_fallocate(fd, 0, size)
    except OSError as error:
        if error.errno in FULL:
            return error.errno
    return 0


def is_ram(path: str) -> bool:
    return magic_of(path) in _RAM_MAGIC


def sync_disk(path: str) -> None:
    while not os.path.isdir(path):
        path = os.path.dirname(path)
    with closing_fd(os.open(path, os.O_RDONLY | os.O_DIRECTORY)) as fd:
        libc.syncfs(fd)


def punch_hole(fd: int, offset: int, length: int) -> None:
    """Free a range's blocks. The file's size and every writer's offset stay as they are."""
    if _fallocate(fd, _PUNCH_HOLE_KEEP_SIZE, offset, length):
        raise last_error()


def rename_noreplace(source_dir: int, source: str, target_dir: int, target: str) -> None:
    """Rename, or raise FileExistsError. Atomic wherever the C library and the file system allow."""
    if hasattr(libc, "renameat2"):
        if not libc.renameat2(source_dir, os.fsencode(source), target_dir, os.fsencode(target), _RENAME_NOREPLACE):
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


def mtime_of(path: str) -> int:
    """In nanoseconds, or 0 if it is not there."""
    try:
        return os.lstat(path).st_mtime_ns
    except FileNotFoundError:
        return 0


def leads_to(path: str, known: os.stat_result) -> bool:
    """Whether that is still the same file."""
    try:
        return os.path.samestat(os.stat(path), known)
    except OSError:
        return False


def file_time() -> float:
    """What a file that is written now gets as its ctime. The kernel takes that from a coarser clock than `time`."""
    reader, writer = os.pipe()
    with closing_fd(reader), closing_fd(writer):
        return os.fstat(reader).st_ctime


def birth_time(path: str) -> float | None:
    """When a file was made, which no rename, write or `touch` changes. None if it is gone, or that is not recorded."""
    found = ctypes.create_string_buffer(256)
    if _statx is None or _statx(_AT_FDCWD, os.fsencode(path), _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, found):
        return None
    mask, seconds, nanoseconds = _STATX.unpack_from(found)
    return float(seconds + nanoseconds / 1e9) if mask & _STATX_BTIME and seconds else None
