"""A leak: a family of entries with one prefix, whose arrivals are most of what the disk has lately lost."""

import collections
import itertools
import operator
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from hermesd_tmp.cache.trash import Item
from hermesd_tmp.quantities import MINUTE
from hermesd_tmp.usage.fall import Fall

SMALLEST_FAMILY = 5
SPARED = 2  # the newest
MIN_IDLE = 10 * MINUTE
_OUTLIER = 4  # times the usual size
_UNLIKE = 16  # times the usual size, or that part of it
_MOST_PARTS = 14  # six numbers, as in a date with its time
_OWN_READ = 2.0  # a program may read what it has just written, as one does that unpacks a library to load it
_NUMBER, _HEX = re.compile("([0-9]+)"), re.compile("[0-9a-f]+")
_NUMBER_ALONE = re.compile("(?<![A-Za-z0-9])[0-9]+(?![A-Za-z0-9])")
_extension = re.compile(r"(\.[a-z][a-z0-9]{0,4})?\Z").search


class Member(NamedTuple):
    bytes: int
    inodes: int
    made: float  # about when its first file was
    written: float  # its newest mtime
    changed: float  # its newest ctime
    read: float  # the newest atime of a file in it


Sized = Member | Item


def is_leak(newest_first: Sequence[Member], fall: Fall) -> bool:
    """Given the newest SMALLEST_FAMILY members, and all that have changed since the fall began.

    One large download is no leak, though its name starts with `tmp` as others do: so an outlier does not count.
    """
    if len(newest_first) < SMALLEST_FAMILY:
        return False
    most = _OUTLIER * _usual_size(newest_first, fall.of_inodes)
    arrived = [_size(each, fall.of_inodes) for each in newest_first if each.changed >= fall.since]
    return sum(size for size in arrived if size <= most) > fall.lost / 2


def sized_like(newest_first: Sequence[Sized], of_inodes: bool) -> Callable[[Sized], bool]:
    usual = _usual_size(newest_first, of_inodes)
    return lambda member: usual / _UNLIKE <= _size(member, of_inodes) <= usual * _UNLIKE


def _size(member: Sized, of_inodes: bool) -> int:
    return member.inodes if of_inodes else member.bytes


def _usual_size(newest_first: Sequence[Sized], of_inodes: bool) -> int:
    return sorted(_size(each, of_inodes) for each in newest_first[:SMALLEST_FAMILY])[SMALLEST_FAMILY // 2]


def named_like(arrivals: Sequence[str]) -> Callable[[str], bool]:
    """`report_final.md` has the prefix of `report_0412.json`, and is no part of its leak.

    Names that differ only in their numbers are alike. Random ones have only an extension and a length in common.
    """
    forms = collections.Counter(map(_form, arrivals))
    lengths = {each for name in arrivals if forms[_form(name)] == 1 for each in _lengths(name)}
    return lambda name: _form(name) in forms or bool(lengths and lengths & _lengths(name))


def narrowest_glob(prefix: str, names: Sequence[str]) -> str:
    """For these names, or nothing. It may be typed hours later, when `part*` would take a new `partners.csv`."""
    if not names or "[" in prefix or "*" in prefix or prefix.startswith("-"):
        return ""
    rests = [name[len(prefix) :] for name in names]
    extensions = {found[0] if (found := _extension(rest)) else "" for rest in rests}
    extension = extensions.pop() if len(extensions) == 1 else ""
    digit = "[0-9]" if "?" not in prefix and all(map(_NUMBER.match, rests)) else ""
    if len(set(map(len, rests))) > 1:
        return f"{prefix}{digit}*{extension}" if extension or "?" not in prefix else ""
    return prefix + digit + "?" * (len(rests[0]) - len(extension) - (1 if digit else 0)) + extension


def _form(name: str) -> str:
    return _HEX.sub("0", name)


def _lengths(name: str) -> set[tuple[str, bool, int]]:
    """The second is for a name with a pid in it."""
    extension = found[0] if (found := _extension(name)) else ""
    return {(extension, False, len(name)), (extension, True, len(_NUMBER_ALONE.sub("0", name)))}


def is_series(names: Sequence[str]) -> bool:
    """Numbered in even steps, as shards, frames and tiles are, whatever follows the numbers."""
    parts = [_NUMBER.split(name) for name in names]  # text, number, text...
    for end in range(2, min(max(map(len, parts)), _MOST_PARTS), 2):
        heads = sorted({(tuple(each[:end:2]), tuple(map(int, each[1:end:2]))) for each in parts if len(each) > end})
        pairs = ((a, b) for (text, a), (same, b) in itertools.pairwise(heads) if text == same)
        steps = collections.Counter(tuple(map(operator.sub, b, a)) for a, b in pairs)
        if len(heads) >= len(names) / 2 and max(steps.values(), default=0) >= max(len(heads) / 2 - 1, 3):
            return True
    return False


def was_used(member: Member) -> bool:
    """Since it was made: it has been read, or written again."""
    return member.read > member.written + _OWN_READ or member.changed - member.made > MIN_IDLE
