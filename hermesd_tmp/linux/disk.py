"""File systems: free space, and the calls that the os module lacks."""

import ctypes
import errno
import os

from hermesd_tmp.linux.room import magic_of, room_at
from hermesd_tmp.linux.syscalls import last_error
from hermesd_tmp.rules.placement import Directory
from hermesd_tmp.rules.space import Space

FULL = (errno.ENOSPC, errno.EDQUOT)

_libc = ctypes.CDLL(None, use_errno=True)
_fallocate = getattr(_libc, "fallocate64", None) or _libc.fallocate
_fallocate.argtypes = [ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64]
_PUNCH_HOLE_KEEP_SIZE = 0x02 | 0x01
_RENAME_NOREPLACE = 1
_RAM_MAGIC = (0x01021994, 0x858458F6)  # tmpfs, ramfs


def space_at(path: str) -> Space:
    """What this user can still take of the file system that holds `path`, or will hold it."""
    return room_at(path).space


def directory_at(path: str) -> Directory:
    try:
        found = os.statvfs(path)
    except OSError:
        return Directory(path, 0, False)
    return Directory(path, found.f_blocks * found.f_frsize, not found.f_flag & os.ST_NOEXEC)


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
