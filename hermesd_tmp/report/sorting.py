"""Sorting many rows without holding up other threads, and in little memory.

Nothing else runs during a sort, so each is short. The rows then wait packed: as objects they would take four times the
space, and Python could not give that back.
"""

import heapq
import itertools
import marshal
import os
import stat
from collections.abc import Callable, Iterator
from typing import Any

from hermesd_tmp import names
from hermesd_tmp.cache.folders import OpenFolder
from hermesd_tmp.linux import mounts
from hermesd_tmp.text import escape

Cells = tuple[Any, ...]  # of numbers, strings and None
_RUN, _BLOCK = 4000, 50


def in_order(rows: Iterator[Cells], limit: int | None) -> Iterator[Cells]:
    """All the rows are read before this returns."""
    if limit is not None and limit < _RUN:
        return iter(heapq.nsmallest(limit + 1, rows)[:limit])
    runs = []
    while run := sorted(itertools.islice(rows, _RUN)):
        runs.append([marshal.dumps(run[start : start + _BLOCK]) for start in range(0, len(run), _BLOCK)])
    merged = heapq.merge(*(itertools.chain.from_iterable(map(marshal.loads, blocks)) for blocks in runs))
    return itertools.islice(merged, limit)


def shortlist(
    opened: OpenFolder, entries: dict[str, int], sort: str, limit: int, run_urgent_work: Callable[[], None]
) -> dict[str, int]:
    """Those of a folder's entries that may be among the first `limit`, as far as a name or an lstat can tell.

    Only a survey knows an age, or the size of a directory.
    """
    if sort == "age" or len(entries) <= limit:
        return entries
    if sort == "name":
        return {stem: entries[stem] for stem in heapq.nsmallest(limit, entries, key=escape)}
    unknown = {}

    def ranks() -> Iterator[tuple[int, str, str]]:
        for count, (stem, mask) in enumerate(entries.items()):
            if not count % _BLOCK:
                run_urgent_work()
            if (size := _size_of_files(opened, names.members(stem, mask))) is None:
                unknown[stem] = mask
            else:
                yield -size, escape(stem), stem

    largest = heapq.nsmallest(limit + 1, ranks())
    return {stem: entries[stem] for *_, stem in largest} | unknown


def _size_of_files(opened: OpenFolder, members: list[str]) -> int | None:
    """None unless all are regular files."""
    size = 0
    try:
        if mounts.remote_among(opened.fd, members):
            return None
        for member in members:
            if not stat.S_ISREG((found := os.lstat(member, dir_fd=opened.fd)).st_mode):
                return None
            size += found.st_blocks * 512
    except OSError:
        return None
    return size
