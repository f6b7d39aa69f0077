"""A leak: a family of entries with one prefix, whose arrivals are most of what the disk has lately lost."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from hermesd_tmp.rules.fall import Fall
from hermesd_tmp.rules.units import MINUTE

SMALLEST_FAMILY = 5
SPARED = 2  # the newest
MIN_IDLE = 10 * MINUTE
_OUTLIER = 4  # times the usual size
_OWN_READ = 2.0  # a program may read what it has just written, as one does that unpacks a library to load it
_numbered = re.compile(r"(?s)(.*/[^/0-9]*|[^/0-9]*)([0-9]{1,9})([^/]*)").fullmatch


class Member(NamedTuple):
    bytes: int
    inodes: int
    made: float  # about when its first file was
    written: float  # its newest mtime
    changed: float  # its newest ctime
    read: float  # the newest atime of a file in it


def is_leak(newest_first: Sequence[Member], fall: Fall) -> bool:
    """Given the newest SMALLEST_FAMILY members, and all that have changed since the fall began.

    One large download is no leak, though its name starts with `tmp` as others do: so an outlier does not count.
    """
    sizes = [each.inodes if fall.of_inodes else each.bytes for each in newest_first]
    if len(sizes) < SMALLEST_FAMILY:
        return False
    most = _OUTLIER * sorted(sizes[:SMALLEST_FAMILY])[SMALLEST_FAMILY // 2]
    arrived = [size for size, each in zip(sizes, newest_first, strict=True) if each.changed >= fall.since]
    return sum(size for size in arrived if size <= most) > fall.lost / 2


def is_series(names: Sequence[str]) -> bool:
    """Numbered without a gap, as shards and frames are."""
    numbered = {(found[1], found[3], int(found[2])) for name in names if (found := _numbered(name))}
    if len(numbered) < len(names) or len({each[:2] for each in numbered}) != 1:
        return False
    return max(numbered)[2] - min(numbered)[2] == len(names) - 1


def was_used(member: Member) -> bool:
    """Since it was made: it has been read, or written again."""
    return member.read > member.written + _OWN_READ or member.changed - member.made > MIN_IDLE
