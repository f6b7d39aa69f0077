"""Blocks that deleting a file would not give back: those that a snapshot or a reflink holds too."""

import contextlib
import fcntl
import os
import stat
import struct
from collections.abc import Callable

from hermesd_tmp.linux import tree
from hermesd_tmp.linux.syscalls import closing_fd

CAN_SHARE = frozenset({"btrfs", "xfs", "bcachefs"})
_FIEMAP = 0xC020660B
_HEAD, _EXTENT = struct.Struct("=QQIIII"), struct.Struct("=QQQ16xI12x")
_AT_ONCE = 256
_LAST, _ENCODED, _INLINE, _SHARED = 0x1, 0x8, 0x200, 0x2000


def unfreeable(parent: int, name: str, heartbeat: Callable[[], None]) -> int:
    """Of the bytes that a file or tree counts as, those that are shared, or that compression has saved."""
    sizes: list[int] = []

    def add(directory: int, children: dict[str, os.stat_result]) -> None:
        sizes.append(sum(_in_file(directory, child, found) for child, found in children.items()))

    with contextlib.suppress(OSError):  # it has gone
        tree.stats_of(parent, name, add, heartbeat)
    return sum(sizes)


def _in_file(directory: int, name: str, found: os.stat_result) -> int:
    if not (stat.S_ISREG(found.st_mode) and found.st_blocks):
        return 0
    try:
        with closing_fd(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=directory)) as fd:
            extents = _extents(fd)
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
