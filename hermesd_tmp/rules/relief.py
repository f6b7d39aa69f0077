"""What to give up when space runs short. The steps run in the order of `Step`, each only while it is still needed."""

import re
from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

from hermesd_tmp.rules.space import Amount, Space
from hermesd_tmp.rules.text import NAMED
from hermesd_tmp.rules.units import MIB
from hermesd_tmp.rules.verdict import Reason

LOG_HEAD = MIB
SMALLEST_EVICTION = MIB
# A log is trimmed although its job runs, unless it is held for one of these.
LOG_SHIELDS = frozenset({Reason.PINNED, Reason.USER_OWNED, Reason.MOUNT, Reason.UNSURE})
_BLOCK = 4096
# LevelDB, RocksDB and Kafka keep their data in files like 000003.log.
is_log = re.compile(r"(?s)(?![0-9]{6,}\.log).*\.(log|output)|nohup\.out").fullmatch
is_job_log = re.compile(r"(?s)hermes_bg_.*\.log").fullmatch
# How a database, an archive, compressed data or a document starts. A hole would ruin it, whatever it is called.
is_data = re.compile(
    rb"(?s)SQLite format 3\0|.{8}DUCK|PAR1|ARROW1|\x89HDF|\x93NUMPY|PGDMP|REDIS0|\xfebin"
    rb"|\x1f\x8b\x08|\x28\xb5\x2f\xfd|\xfd7zXZ|BZh[1-9]1AY|\x04\x22\x4d\x18|PK\x03\x04|7z\xbc\xaf|.{257}ustar[\0 ]"
    rb"|%PDF-|\x7fELF|\x89PNG|RIFF....(?:WAVE|AVI )|\0\0\0.ftyp|\x1a\x45\xdf\xa3|\xd4\xc3\xb2\xa1"
).match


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


class Item(NamedTuple):
    """Something that could go: an entry that nothing holds, or one in the trash."""

    name: str
    since: float  # last activity, or when it was trashed
    bytes: int  # that deleting it frees
    inodes: int
    batch: str = ""  # where it lies in the trash
    shared: int = 0  # bytes that it does not: a snapshot or a reflink has them too, or they are compressed away
    file: str = ""  # the path of a log
    is_unseen: bool = False  # a hidden process may be working in it


def hole_in(size: int, log_tail: float) -> tuple[int, int]:
    """Offset and length of the part of a log that may go. The length is 0 if there is none."""
    end = int(max(size - log_tail, 0)) // _BLOCK * _BLOCK
    return LOG_HEAD, max(end - LOG_HEAD, 0)


def gain_from(size: int, allocated: int, links: int, log_tail: float) -> int:
    """What trimming frees; 0 for a log with another name, which may lie outside the cache."""
    length = hole_in(size, log_tail)[1]
    return max(min(length, allocated - (size - length)) - _BLOCK, 0) if links == 1 else 0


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

    `then` is the size of the cache and the free space when the disk last had room.
    """
    if need.inodes:
        return cache.inodes >= (space.total_inodes - space.free_inodes) / 2
    has_grown = then is not None and cache.bytes - then[0] >= (then[1] - space.free) / 2 > 0
    return has_grown or cache.bytes >= (space.total - space.free) / 2


def is_fruitless(expected: int, gained: int) -> bool:
    """Less than a MiB is lost in the file system's own bookkeeping."""
    return expected >= SMALLEST_EVICTION and gained < expected / 10


def total(items: Iterable[Item | Amount]) -> Amount:
    size = inodes = 0
    for item in items:
        size, inodes = size + item.bytes, inodes + item.inodes
    return Amount(size, inodes)
