"""What to give up when space runs short. The steps run in the order of `Step`, each only while it is still needed."""

from enum import Enum, auto
from typing import NamedTuple

from hermesd_tmp.cache.trash import Item, total
from hermesd_tmp.linux.space import Amount, Space
from hermesd_tmp.quantities import MIB
from hermesd_tmp.text import NAMED

SMALLEST_EVICTION = MIB


class Step(Enum):
    PURGE = auto()  # the trash, but for unsaved work
    EXPIRE = auto()  # what is due anyway
    EVICT = auto()  # what nothing holds, and has been idle for min_idle
    LEAK = auto()  # the oldest of a family that is leaking; only at the floor


class Outcome(NamedTuple):
    freed: Amount = Amount(0, 0)
    shared: int = 0  # bytes that could go, and stay because that would free nothing
    was_cause: bool = False  # a log was trimmed, or a leak evicted
    evicted: int = 0  # entries that went before their time
    trimmed: frozenset[str] = frozenset()  # the paths of logs
    first_evicted: tuple[str, ...] = ()

    def then(self, later: "Outcome") -> "Outcome":
        was_cause, trimmed = self.was_cause or later.was_cause, self.trimmed | later.trimmed
        freed, first = total([self.freed, later.freed]), (self.first_evicted + later.first_evicted)[:NAMED]
        return Outcome(freed, later.shared, was_cause, self.evicted + later.evicted, trimmed, first)


def is_shared(item: Item) -> bool:
    return item.shared > item.bytes


def helps(step: Step, item: Item, need: Amount) -> bool:
    if need.inodes > 0 and item.inodes > 0:
        return True
    return need.bytes > 0 and not is_shared(item) and (step is not Step.EVICT or item.bytes >= SMALLEST_EVICTION)


def is_enough_to_matter(on_offer: Amount, need: Amount, mark: Amount) -> bool:
    """Under a tenth of the mark, whatever is filling the disk has taken it again in a moment."""
    return any(wanted and offered >= limit / 10 for offered, wanted, limit in zip(on_offer, need, mark, strict=True))


def restores_the_mark(on_offer: Amount, space: Space, mark: Amount) -> bool:
    return space.free + on_offer.bytes >= mark.bytes and space.free_inodes + on_offer.inodes >= mark.inodes


def has_filled_the_disk(cache: Amount, space: Space, need: Amount, then: tuple[int, int] | None) -> bool:
    """Whether the cache holds half of what is used, or has taken half of what was lost since `then`.

    `then` is the size of the cache and the free space when the disk last had space.
    """
    if need.inodes:
        return cache.inodes >= (space.total_inodes - space.free_inodes) / 2
    has_grown = then is not None and cache.bytes - then[0] >= (then[1] - space.free) / 2 > 0
    return has_grown or cache.bytes >= (space.total - space.free) / 2


def is_fruitless(expected: int, gained: int) -> bool:
    """Less than a MiB is lost in the file system's own bookkeeping."""
    return expected >= SMALLEST_EVICTION and gained < expected / 10
