"""What a disk has lately lost: the last quarter of a mark or, near the end, half of what it had.

It reaches back to the mark, by up to an hour. Or a trickle would be blamed for a disk that something else has filled.
"""

from typing import NamedTuple

from hermesd_tmp.linux.space import Amount, Space
from hermesd_tmp.quantities import HOUR

_STEPS = 64  # to a mark
_MOST = 1000


class Fall(NamedTuple):
    since: float  # on the clock that dates files
    lost: int
    of_inodes: bool  # else of bytes


class History:
    """For each level of free bytes and of free inodes above the present one, when it was last seen."""

    def __init__(self) -> None:
        self._levels: tuple[list[tuple[float, int]], ...] = [], []

    def add(self, now: float, space: Space, mark: Amount) -> None:
        for levels, free, limit in zip(self._levels, (space.free, space.free_inodes), mark, strict=True):
            while levels and levels[-1][1] <= free:
                levels.pop()
            if len(levels) > 1 and levels[-2][1] - levels[-1][1] < limit / _STEPS:
                levels.pop()
            levels.append((now, free))
            del levels[:-_MOST]

    def fall(self, space: Space, mark: Amount) -> Fall | None:
        """Of inodes if they are short. None while too little has been seen to go."""
        of_inodes = space.free_inodes < mark.inodes
        free, limit = (space.free_inodes, mark.inodes) if of_inodes else (space.free, mark.bytes)
        levels, found = self._levels[of_inodes], None
        for then, level in reversed(levels):
            if found and (free + found.lost >= limit or then < levels[-1][0] - HOUR):
                break
            if level - free >= max(min(limit / 4, free), 1):
                found = Fall(then, level - free, of_inodes)
        return found
