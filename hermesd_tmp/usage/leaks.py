"""Finding the family of entries that is leaking, if one is."""

import collections
import math
import os
import stat
from collections.abc import Callable, Sequence
from typing import NamedTuple

from hermesd_tmp import names
from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.roots import Root
from hermesd_tmp.linux import tree
from hermesd_tmp.prune.origins import Origins
from hermesd_tmp.usage import leak_rules
from hermesd_tmp.usage.fall import Fall
from hermesd_tmp.usage.leak_rules import Member, Sized
from hermesd_tmp.usage.written import made_at

_SMALL = 2000


class Leak(NamedTuple):
    prefix: str
    oldest_first: list[str]  # its members' names
    is_sized_alike: Callable[[Sized], bool]


def find(home: Home, roots: Sequence[Root], fall: Fall | None) -> Leak | None:
    """Only a fall that has been seen can show one."""
    if fall is None:
        return None
    try:
        home.inventory.rescan()  # its newest member may be ahead of its event
    except OSError:  # this home cannot be read, and the others still count
        return None
    families = collections.defaultdict(list)
    records, growing = home.inventory.records, home.inventory.growing_families
    is_small = len(records) < _SMALL  # else the families that gain no members are not worth reading
    for name in list(records) if is_small or growing else ():
        if (prefix := names.family_of(name)) and (is_small or prefix in growing) and home.caches.root_of(name) in roots:
            families[prefix].append(name)
    for prefix, family in _by_program(home, families):
        if len(family) < leak_rules.SMALLEST_FAMILY:
            continue
        home.runtime.heartbeat()
        tops = {name: top for name in family for top in [*home.caches.members_of(name).values()][:1] if top}
        members: list[Member] = []
        for name in (newest_first := sorted(tops, key=lambda name: -tops[name].st_ctime)):
            members += filter(None, [member_of(home, name)])
            if len(members) >= leak_rules.SMALLEST_FAMILY and members[-1].changed < fall.since:
                break
        if leak_rules.is_leak(members, fall):
            # A directory of work may have the same prefix as the files that leak.
            arrivals = newest_first[: len(members)]
            counts = collections.Counter(stat.S_ISDIR(tops[name].st_mode) for name in arrivals)
            kinds = {kind for kind, count in counts.items() if count >= len(arrivals) / 4}
            is_named_alike = leak_rules.named_like(arrivals)
            alike = [name for name in tops if stat.S_ISDIR(tops[name].st_mode) in kinds and is_named_alike(name)]
            alike.sort(key=lambda name: (tops[name].st_mtime, tops[name].st_ctime))
            return Leak(prefix, alike, leak_rules.sized_like(members, fall.of_inodes))
    return None


def _by_program(home: Home, families: dict[str, list[str]]) -> list[tuple[str, list[str]]]:
    """Many programs use `mktemp`. Where it is known which made what, each has a family of its own."""
    origins, found = Origins(home), collections.defaultdict(list)
    for prefix, family in families.items():
        for name in family if len(family) >= leak_rules.SMALLEST_FAMILY else ():
            found[prefix, origins.of(name).program].append(name)
    return [(prefix, family) for (prefix, _), family in found.items()]


def member_of(home: Home, name: str) -> Member | None:
    """None if it is gone, or cannot be read whole: then nobody can tell that it was not used."""
    size, times = tree.Size(), [math.inf, 0.0, 0.0, 0.0]

    def add(_: int, batch: dict[str, os.stat_result]) -> None:
        size.add(batch.values())
        for found in batch.values():
            read = found.st_atime if stat.S_ISREG(found.st_mode) else 0
            times[:] = min(times[0], made_at(found)), *map(max, times[1:], (found.st_mtime, found.st_ctime, read))

    try:
        for path in (path for path, top in home.caches.members_of(name).items() if top):
            tree.stats_at(path, add, home.runtime.heartbeat)
    except OSError:
        return None
    return Member(size.bytes, size.inodes, *times) if size.inodes else None
