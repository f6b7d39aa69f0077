"""What to give up when space runs short, least valuable first, until the need is met.

1. The trash, oldest first; then what has expired.
2. The middle of logs that are growing.
3. Entries that nothing holds and that have been idle for `min_idle`, oldest first.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hermesd_tmp.rules.policy import Settings
from hermesd_tmp.rules.space import Amount
from hermesd_tmp.rules.units import MIB

LOG_HEAD = MIB
SMALLEST_EVICTION = MIB
_BLOCK = 4096


class Item(NamedTuple):
    """Something that could go: an entry that nothing holds, or one in the trash."""

    name: str
    since: float  # last activity, or when it was trashed
    bytes: int
    inodes: int
    batch: str = ""  # where it lies in the trash


class Log(NamedTuple):
    name: str
    size: int
    allocated: int


class Step(NamedTuple):
    action: str  # purge, expire, trim or evict
    item: Item


def hole_in(size: int, log_tail: float) -> tuple[int, int]:
    """Offset and length of the part of a log that may go. The length is 0 if there is none."""
    end = int(max(size - log_tail, 0)) // _BLOCK * _BLOCK
    return LOG_HEAD, max(end - LOG_HEAD, 0)


def plan(
    need: Amount,
    mark: Amount,
    trash: Sequence[Item],
    idle: Sequence[Item],
    growing: Sequence[Log],
    settings: Settings,
    now: float,
) -> list[Step]:
    """The steps that free `need`. For the size budget, `mark` is zero: the cache is the cause by definition."""
    steps: list[Step] = []
    size, inodes = need
    for step in _in_order(need, mark, trash, idle, growing, settings, now):
        if size <= 0 and inodes <= 0:
            break
        helps = inodes > 0 and step.item.inodes > 0
        helps = helps or (size > 0 and (step.action != "evict" or step.item.bytes >= SMALLEST_EVICTION))
        if helps:
            steps.append(step)
            size -= step.item.bytes
            inodes -= step.item.inodes
    return steps


def _in_order(
    need: Amount,
    mark: Amount,
    trash: Sequence[Item],
    idle: Sequence[Item],
    growing: Sequence[Log],
    settings: Settings,
    now: float,
) -> Iterator[Step]:
    for item in sorted(trash, key=lambda item: item.since):
        yield Step("purge", item)

    evictable = []
    for item in sorted(idle, key=lambda item: item.since):
        if now - item.since >= settings.max_age:
            yield Step("expire", item)
        elif now - item.since >= settings.min_idle:
            evictable.append(item)

    for log in sorted(growing, key=lambda log: -log.allocated):
        length = hole_in(log.size, settings.log_tail)[1]
        gain = min(length, log.allocated - (log.size - length))
        if gain > 0:
            yield Step("trim", Item(log.name, now, gain, 0))

    # If everything here is under a tenth of the mark, something else filled the disk and deleting only hurts.
    large = [item for item in evictable if item.bytes >= SMALLEST_EVICTION]
    if need.inodes and sum(item.inodes for item in evictable) >= mark.inodes / 10:
        yield from (Step("evict", item) for item in evictable)
    elif need.bytes and sum(item.bytes for item in large) >= mark.bytes / 10:
        yield from (Step("evict", item) for item in large)
