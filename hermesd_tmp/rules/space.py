"""The two lines on a file system, and when it counts as filling."""

from collections.abc import Sequence
from typing import NamedTuple

from hermesd_tmp.rules.policy import MinFree
from hermesd_tmp.rules.units import HOUR, MIB

INODE_SHARE = 0.02
FLOOR, FLOOR_SHARE = 64 * MIB, 0.01
FORECAST = HOUR
# An episode ends only after free space has stood this far above the mark for CALM seconds.
RECOVERY = 1.25
CALM = 3.0


class Space(NamedTuple):
    free: int
    total: int
    free_inodes: int
    total_inodes: int  # 0 where the file system has no such limit
    is_quota: bool = False  # the user's quota leaves less room than the file system


class Amount(NamedTuple):
    bytes: int
    inodes: int


class Episode(NamedTuple):
    low: bool = False
    calm_since: float | None = None


def marks(space: Space, min_free: MinFree) -> Amount:
    return Amount(min_free.mark(space.total), int(space.total_inodes * INODE_SHARE) if min_free.share else 0)


def is_short(space: Space, mark: Amount) -> bool:
    return space.free < mark.bytes or space.free_inodes < mark.inodes


def floors(space: Space, mark: Amount) -> Amount:
    """Never above the mark, so `min_free: off` leaves none."""
    share = min(FLOOR_SHARE, FLOOR / max(space.total, 1))
    return Amount(
        min(int(space.total * FLOOR_SHARE), FLOOR, mark.bytes), min(int(space.total_inodes * share), mark.inodes)
    )


def is_worse(space: Space, before: Space, mark: Amount) -> bool:
    """By enough to look again. A disk that is always low loses a little all the time."""
    lost, inodes_lost = before.free - space.free, before.free_inodes - space.free_inodes
    return lost > min(mark.bytes / 64, space.free / 16) or inodes_lost > min(mark.inodes / 64, space.free_inodes / 16)


def is_news(before: Space, space: Space, mark: Amount) -> bool:
    """Whether the room has crossed the mark, or has changed by a good part of the mark or of what is left."""
    is_moved = abs(before.free - space.free) > max(mark.bytes, space.free) / 64
    is_low = is_short(space, mark)
    return is_moved or is_low != is_short(before, mark) or (is_low and is_worse(space, before, mark))


def worse_of(one: Space, other: Space, mark: Amount) -> Space:
    """By inodes if only those are short."""
    by_inodes = min(one.free, other.free) >= mark.bytes and min(one.free_inodes, other.free_inodes) < mark.inodes
    return min(one, other, key=lambda space: space.free_inodes if by_inodes else space.free)


def target(space: Space, mark: Amount) -> Amount:
    """What relief aims to have free: twice the mark, of whatever is below its mark."""
    return Amount(2 * mark.bytes * (space.free < mark.bytes), 2 * mark.inodes * (space.free_inodes < mark.inodes))


def shortfall(space: Space, wanted: Amount) -> Amount:
    return Amount(max(wanted.bytes - space.free, 0), max(wanted.inodes - space.free_inodes, 0))


def advance(episode: Episode, space: Space, mark: Amount, now: float) -> Episode:
    if is_short(space, mark):
        return Episode(True)
    if not episode.low:
        return episode
    clear_bytes = min(mark.bytes * RECOVERY, (mark.bytes + space.total) / 2)
    if space.free < clear_bytes or space.free_inodes < mark.inodes * RECOVERY:
        return Episode(True)
    since = now if episode.calm_since is None else episode.calm_since
    return Episode(False) if now - since >= CALM else Episode(True, since)


def fill_rate(samples: Sequence[tuple[float, int]]) -> float:
    """Bytes a second by which free space is steadily falling, from (time, free) samples, oldest first.

    A download or a build is a burst, not a trend. So the fall must have lasted for a twentieth of the time
    that it would take to fill the disk (2 s to 2 min), and the slower half of that span counts. If even that fills it
    within the forecast, the later half is the truer figure: the first may have begun before the fall.
    """
    if len(samples) < 3:
        return 0.0
    last = samples[-1]
    recent = _rate(samples[-2], last)
    if recent <= 0:
        return 0.0
    half = min(max(last[1] / recent / 20, 2), 120) / 2
    middle = next((sample for sample in reversed(samples) if sample[0] <= last[0] - half), None)
    first = middle and next((sample for sample in reversed(samples) if sample[0] <= middle[0] - half), None)
    if middle is None or first is None:
        return 0.0
    slower = max(min(_rate(first, middle), _rate(middle, last)), 0.0)
    return _rate(middle, last) if slower * FORECAST > last[1] else slower


def cache_is_cause(space: Space, mark: Amount, cache: Amount, cache_rate: float, disk_rate: float) -> bool:
    """Whether to blame the cache: it grows about as fast as the disk fills, or is big enough to matter."""
    if disk_rate > 0 and cache_rate >= disk_rate / 2:
        return True
    if space.free_inodes < mark.inodes:
        return cache.inodes >= min(2 * mark.inodes, (space.total_inodes - space.free_inodes) / 2)
    if disk_rate > 0 and space.free >= mark.bytes:
        return False
    return cache.bytes >= min(mark.bytes, (space.total - space.free) / 2)


def _rate(earlier: tuple[float, int], later: tuple[float, int]) -> float:
    return (earlier[1] - later[1]) / (later[0] - earlier[0])
