"""When a disk counts as filling, and for how long as low."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from hermesd_tmp.cache.marks import RECOVERY, is_short
from hermesd_tmp.linux.space import Amount, Space
from hermesd_tmp.quantities import DAY, HOUR, MINUTE

FORECAST = HOUR
HORIZON = 3 * DAY + 12 * HOUR  # of a slow fill; the hours make up for one that goes in steps
_SPANS = (6 * HOUR, 12 * HOUR, DAY + HOUR / 2, 3 * DAY, 9 * DAY)
CALM = 3.0  # seconds for which free space has to stand at RECOVERY, for an episode to end


class Episode(NamedTuple):
    low: bool = False
    calm_since: float | None = None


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


def slow_rate(readings: Sequence[tuple[float, int]]) -> tuple[float, bool]:
    """Bytes a second over hours or days, or 0; and whether the disk is full within the horizon.

    A fall is steady if each third of a span has lost at least half its share, which one download never does.
    One that is under a day old may be a daily cycle. It counts only if the disk is lower than all week, and would be
    full before that day is over.
    """
    now, free = readings[-1]
    most = max(level for then, level in readings if then >= now - DAY)
    top = max(then for then, level in readings if level >= most - (most - free) / 50)  # where the fall began
    before = [level for then, level in readings if now - 7 * DAY <= then < top]
    is_lowest = bool(before) and min(before) > free
    rates = [0.0]
    for span in _SPANS:
        times = (now - span * thirds / 3 + 5 * MINUTE for thirds in (3, 2, 1))
        marks = [*(next((each for each in reversed(readings) if each[0] <= time), None) for time in times), (now, free)]
        if len(points := sorted(set(filter(None, marks)))) == len(marks):
            rate = _rate(points[0], points[-1])
            is_steady = all(_rate(*pair) >= rate / 2 for pair in itertools.pairwise(points))
            if is_steady and (span > DAY or (is_lowest and rate * (top + DAY - now) > free)):
                rates.append(rate)
    return max(rates), max(rates) * HORIZON > free


def has_moved(before: Space, space: Space, mark: Amount) -> bool:
    """Whether the disk has lost or gained enough to measure its folders again."""
    pairs = ((before.free, space.free, mark.bytes), (before.free_inodes, space.free_inodes, mark.inodes))
    return any(abs(old - new) > max(old, new, limit / 2) / 4 for old, new, limit in pairs)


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
