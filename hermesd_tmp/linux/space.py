"""Free space is the least of what statvfs says, what is left once btrfs has flushed, and the quotas.

It is polled on the event loop, so nothing here syncs. Where the others cannot be learnt, statvfs's answer stands.
"""

import ctypes
import os
from typing import NamedTuple

from hermesd_tmp.linux import btrfs, quota
from hermesd_tmp.linux.syscalls import closing_fd, libc

_BTRFS_MAGIC, _XFS_MAGIC = 0x9123683E, 0x58465342
_Statfs = ctypes.c_ulong * 32  # larger than struct statfs, whose first word is the type


class Space(NamedTuple):
    free: int
    total: int
    free_inodes: int
    total_inodes: int  # 0 where the file system has no such limit
    is_quota: bool = False  # the user's quota leaves less space than the file system


class Amount(NamedTuple):
    bytes: int
    inodes: int


class Balance(NamedTuple):
    space: Space
    overdrawn: int = 0  # bytes that have to go before any is free
    unflushed: int = 0  # bytes that count as taken, and of which a sync may give some back

    @property
    def bytes(self) -> int:
        return self.space.free - self.overdrawn


def balance_at(path: str) -> Balance:
    """On the disk that holds `path`, or will hold it."""
    path, found = _nearest(path)
    free, total = found.f_bavail * found.f_frsize, found.f_blocks * found.f_frsize
    free_inodes, total_inodes, is_quota = found.f_favail, found.f_files, False
    unflushed, quotas = _beyond_statvfs(path, found.f_fsid)
    for size, inodes in quotas:
        if size and (size.left < free or not total):
            (free, total), is_quota = size, True
        if inodes and (inodes.left < free_inodes or not total_inodes):
            (free_inodes, total_inodes), is_quota = inodes, True
    free -= unflushed
    return Balance(Space(max(free, 0), total, max(free_inodes, 0), total_inodes, is_quota), max(-free, 0), unflushed)


def magic_of(path: str) -> int:
    """The type of its file system, or 0."""
    found = _Statfs()
    return 0 if libc.statfs(os.fsencode(path), found) else int(found[0]) & 0xFFFFFFFF


def _nearest(path: str) -> tuple[str, os.statvfs_result]:
    while True:
        try:
            return path, os.statvfs(path)
        except (FileNotFoundError, NotADirectoryError):
            if path == (path := os.path.dirname(path) or "."):
                raise


def _beyond_statvfs(path: str, fsid: int) -> tuple[int, list[quota.Quota]]:
    """The bytes that btrfs has not flushed, and the quotas."""
    try:
        if (magic := magic_of(path)) == _BTRFS_MAGIC:
            return btrfs.unflushed(path, fsid), []
        with closing_fd(os.open(path, os.O_PATH)) as fd:  # not kept: it would stand in the way of an unmount
            return 0, list(quota.quotas_at(fd, path, magic == _XFS_MAGIC))
    except OSError:
        return 0, []


def space_at(path: str) -> Space:
    """What this user can still take of the disk that holds `path`, or will hold it."""
    return balance_at(path).space
