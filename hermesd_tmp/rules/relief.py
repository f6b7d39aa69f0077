"""What to give up when space runs short. The steps run in the order of `Step`, each only while it is still needed."""

from collections.abc import Iterable, Sequence
from enum import Enum, auto
from typing import NamedTuple

from hermesd_tmp.rules.space import Amount
from hermesd_tmp.rules.units import MIB, MINUTE
from hermesd_tmp.rules.verdict import Reason

LOG_HEAD = MIB
SMALLEST_EVICTION = MIB
# A log is trimmed although its job runs, unless it is held for one of these.
LOG_SHIELDS = frozenset({Reason.PINNED, Reason.USER_OWNED, Reason.MOUNT, Reason.UNSURE})
_BLOCK = 4096


class Step(Enum):
    PURGE = auto()  # the trash
    EXPIRE = auto()  # what is due anyway
    TRIM = auto()  # the middle of a growing log
    EVICT = auto()  # what nothing holds, and has been idle for min_idle


class Item(NamedTuple):
    """Something that could go: an entry that nothing holds, or one in the trash."""

    name: str
    since: float  # last activity, or when it was trashed
    bytes: int
    inodes: int
    batch: str = ""  # where it lies in the trash


class Log(NamedTuple):
    size: int
    allocated: int
    links: int
    quiet_for: float  # seconds since it was written
    is_stalled: bool  # it is open for writing, on a disk with no room to grow


def hole_in(size: int, log_tail: float) -> tuple[int, int]:
    """Offset and length of the part of a log that may go. The length is 0 if there is none."""
    end = int(max(size - log_tail, 0)) // _BLOCK * _BLOCK
    return LOG_HEAD, max(end - LOG_HEAD, 0)


def gain_from(log: Log, log_tail: float) -> int:
    """What trimming frees; 0 for a log that is to stay whole. Another name for it may lie outside the cache."""
    if log.links > 1 or (log.quiet_for > MINUTE and not log.is_stalled):
        return 0
    length = hole_in(log.size, log_tail)[1]
    return max(min(length, log.allocated - (log.size - length)), 0)


def helps(step: Step, item: Item, need: Amount) -> bool:
    if need.inodes > 0 and item.inodes > 0:
        return True
    return need.bytes > 0 and (step is not Step.EVICT or item.bytes >= SMALLEST_EVICTION)


def rank(step: Step, item: Item) -> float:
    """The largest log goes first, and of all else the oldest."""
    return -item.bytes if step is Step.TRIM else item.since


def is_worth_evicting(idle: Sequence[Item], need: Amount, mark: Amount) -> bool:
    """If all of it is under a tenth of the mark, something else filled the disk, and deleting only hurts."""
    if need.inodes and sum(item.inodes for item in idle) >= mark.inodes / 10:
        return True
    return need.bytes > 0 and total(item for item in idle if item.bytes >= SMALLEST_EVICTION).bytes >= mark.bytes / 10


def total(items: Iterable[Item | Amount]) -> Amount:
    size = inodes = 0
    for item in items:
        size, inodes = size + item.bytes, inodes + item.inodes
    return Amount(size, inodes)
