"""The two things that a disk can run out of, in the one unit that the policy knows."""

from typing import NamedTuple

from hermesd_tmp.cache.disks import Disk
from hermesd_tmp.cache.marks import floors
from hermesd_tmp.linux.space import Space, space_at
from hermesd_tmp.pressure.policy import BLOCK, FASTEST

_FASTEST_FILES = 1e5  # a second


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
