"""The two things that a disk can run out of, in the one unit that the policy knows."""

import os
from typing import NamedTuple

from hermesd_tmp.cache.disks import Disk
from hermesd_tmp.cache.marks import floors
from hermesd_tmp.linux.space import Amount, Space, space_at
from hermesd_tmp.pressure.policy import BLOCK, FASTEST

_FASTEST_FILES = 1e5  # a second
_STIR = 256  # a disk in use never stands quite still, so it rests until this part of its free space has moved


class Gauge(NamedTuple):
    of_inodes: bool

    @property
    def fastest(self) -> float:
        return _FASTEST_FILES * BLOCK if self.of_inodes else FASTEST

    def of(self, disk: Disk, space: Space) -> tuple[int, int]:
        """Free space, and the floor."""
        floor = floors(space, disk.mark(space))
        return (space.free_inodes * BLOCK, floor.inodes * BLOCK) if self.of_inodes else (space.free, floor.bytes)

    def read(self, disk: Disk) -> tuple[int, int]:
        return self.of(disk, space_at(disk.path))


BYTES, INODES = GAUGES = Gauge(False), Gauge(True)


class Rest(NamedTuple):
    """A disk that hardly changes, for which the cheapest reading will do."""

    reading: Amount
    space: Space  # under a quota, this is far less

    @classmethod
    def of(cls, disk: Disk) -> "Rest":
        return cls(_bare_reading(disk), space_at(disk.path))

    def is_over(self, disk: Disk) -> bool:
        try:
            now = _bare_reading(disk)
        except OSError:  # it has been unmounted
            return True
        moved = Amount(abs(now.bytes - self.reading.bytes), abs(now.inodes - self.reading.inodes))
        return moved.bytes > self.space.free / _STIR or moved.inodes > self.space.free_inodes / _STIR


def _bare_reading(disk: Disk) -> Amount:
    if disk.type == "btrfs":  # statvfs does not show what is not flushed yet
        return Amount(space_at(disk.path).free, 0)
    found = os.statvfs(disk.path)
    return Amount(found.f_bavail * found.f_frsize, found.f_favail)
