"""Blocks that deleting a file would not give back: those that a snapshot or a reflink holds too."""

import contextlib
import fcntl
import os
import stat
import struct
from collections.abc import Callable

from hermesd_tmp.linux import tree

CAN_SHARE = frozenset({"btrfs", "xfs", "bcachefs"})
_FIEMAP = 0xC020660B
_HEAD, _EXTENT = struct.Struct("=QQIIII"), struct.Struct("=QQQ16xI12x")
_AT_ONCE = 256
_LAST, _ENCODED, _INLINE, _SHARED = 0x1, 0x8, 0x200, 0x2000


def unfreeable(parent: int, name: str, heartbeat: Callable[[], None]) -> int:
    """Of the bytes that a file or tree counts as, those that are shared, or that compression has saved."""
    total = 0

    def visit(directory: int, _: tree.Trail) -> list[str]:
        nonlocal total
        subdirectories = []
        for children in tree.children(directory, heartbeat):
            total += sum(_in_file(directory, child, found) for child, found in children.items())
            subdirectories += [key for key, s in children.items() if stat.S_ISDIR(s.st_mode) and s.st_dev == top.st_dev]
        return subdirectories

    with contextlib.suppress(OSError):  # what was counted stands
        if not stat.S_ISDIR((top := os.lstat(name, dir_fd=parent)).st_mode):
            return _in_file(parent, name, top)
        tree.walk(parent, name, lambda directory, trail: tree.open_directory(directory, trail[1]), visit)
    return total


def _in_file(directory: int, name: str, found: os.stat_result) -> int:
    if not (stat.S_ISREG(found.st_mode) and found.st_blocks):
        return 0
    try:
        fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=directory)
        try:
            extents = _extents(fd)
        finally:
            os.close(fd)
    except OSError:
        return 0
    total = 0
    for (_, physical, length, flags), following in zip(extents, [*extents[1:], None], strict=False):
        if flags & (_SHARED | _INLINE):
            total += length
        elif flags & _ENCODED and following and 0 < following[1] - physical < length:
            total += length - (following[1] - physical)  # its size on disk is not told, but its neighbour's place is
    return min(total, found.st_blocks * 512)


def _extents(fd: int) -> list[tuple[int, ...]]:
    """Logical offset, physical offset, length and flags."""
    extents: list[tuple[int, ...]] = []
    while not (extents and extents[-1][3] & _LAST):
        start = extents[-1][0] + extents[-1][2] if extents else 0
        buffer = bytearray(_HEAD.pack(start, (1 << 63) - start, 0, 0, _AT_ONCE, 0) + bytes(_AT_ONCE * _EXTENT.size))
        fcntl.ioctl(fd, _FIEMAP, buffer)
        if not (count := _HEAD.unpack_from(buffer)[3]):
            break
        extents += _EXTENT.iter_unpack(buffer[_HEAD.size : _HEAD.size + count * _EXTENT.size])
    return extents
