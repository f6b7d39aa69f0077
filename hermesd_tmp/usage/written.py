"""Finding the files that a running command has just written, in about half a second. It changes no timestamp.

An mtime does not say how much a file has gained, so what has filled a disk over time is for `growth` to say.
"""

import collections
import heapq
import itertools
import math
import operator
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from hermesd_tmp.linux import mounts, tree
from hermesd_tmp.names import PRIVATE
from hermesd_tmp.settings.homes import RESERVE, STATE
from hermesd_tmp.usage.fall import Fall

_SECONDS = 0.5  # of CPU time, for one top
_FILES_OF_OLD = 20_000  # in directories that have gained no name, this many files are looked at
_RARELY_GROWS = ("node_modules", ".git", "site-packages", "__pycache__")
_BATCH, _FIRST, _LATER = 512, 100, 8  # the last two in levels of depth
_MOST_OF_IT = 0.6
_RESERVE = f"/{STATE}/{RESERVE}"


class Written(NamedTuple):
    path: str
    bytes: int
    files: int
    largest: str  # the child that has most of it


def files_below(
    top: str, since: float, wanted: Callable[[str, bool], bool], first: Iterable[str] = ()
) -> Iterator[tuple[str, os.stat_result] | None]:
    """Path and lstat of regular files, and None after each few. No symlink or mount is crossed.

    The paths in `first` come first, then directories that have changed `since`, and in each its subdirectories before
    most of its files. `wanted(name, is_in_changed_directory)` says which files to look at.
    """
    seen, table = set[str](), mounts.table()
    device, order = table.holding(top).device, itertools.count()
    # Whether it is unchanged, its cost, a tie-breaker, a directory, and some of its children or None to list them.
    queue: list[tuple[bool, int, int, str, list[tuple[str, bool]] | None]] = [(False, 0, next(order), top, None)]
    for path in (path for path in first if path.startswith(f"{top}/")):
        if f"/{PRIVATE}/" not in path[len(top) :] and table.holding(path).device == device:
            directory, name = os.path.split(path)
            heapq.heappush(queue, (False, -_FIRST, next(order), directory, [(name, True)]))
    while queue:
        is_old, cost, _, path, children = heapq.heappop(queue)
        if children is None:
            children = sorted(_children_of(path), key=operator.itemgetter(1), reverse=True)
            for start in range(_BATCH, len(children), _BATCH):
                heapq.heappush(queue, (is_old, cost + _LATER, next(order), path, children[start : start + _BATCH]))
        for name, is_directory in children[:_BATCH]:
            below = f"{path.rstrip('/')}/{name}"
            is_own = name == PRIVATE or below.endswith(_RESERVE)
            if below in seen or is_own or (below in table.at and table.at[below].device != device):
                continue
            if cost == -_FIRST:
                seen.add(below)
            if is_directory or wanted(name, not is_old):
                try:
                    found = os.lstat(below)
                except OSError:
                    continue
                if stat.S_ISDIR(found.st_mode):
                    step = 6 if name in _RARELY_GROWS else 1
                    heapq.heappush(queue, (found.st_ctime < since, cost + step, next(order), below, None))
                elif stat.S_ISREG(found.st_mode):
                    yield below, found
        yield None


def _children_of(path: str) -> list[tuple[str, bool]]:
    try:
        return list(tree.list_at(path).items())
    except OSError:  # it is closed to us
        return []


def bytes_made(top: str, since: float, first: Iterable[str]) -> int:
    """In files that are new. What a large one has gained at its end cannot be told."""
    size, deadline = 0, time.thread_time() + _SECONDS
    for found in files_below(top, since, lambda _, is_changed: is_changed, first):
        if found and made_at(found[1]) >= since:
            size += found[1].st_blocks * 512
        elif time.thread_time() > deadline:
            break
    return size


def made_at(found: os.stat_result) -> float:
    """Writing leaves atime where making the file put it. A `touch` or an archive sets both times back."""
    written_for = max(found.st_mtime - found.st_atime, 0) if stat.S_ISREG(found.st_mode) else 0
    return found.st_ctime - written_for


def most_written(
    top: str,
    fall: Fall,
    run_urgent_work: Callable[[], None],
    enough: float = math.inf,
    first: Iterable[str] = (),
    is_wanted: Callable[[str, os.stat_result], bool] = lambda *_: True,
) -> Written | None:
    """The deepest folder that has most of what has been written below `top` since the fall began.

    The search ends early at `enough`, of what has fallen. Its longest step does not count against its time: just
    listing the directory that a job has flooded can take all of that.
    """
    sizes, counts, old = collections.Counter[str](), collections.Counter[str](), 0

    def wanted(_: str, is_changed: bool) -> bool:
        nonlocal old
        return is_changed or (old := old + 1) < _FILES_OF_OLD

    weights = counts if fall.of_inodes else sizes
    spent, longest, resumed = 0.0, 0.0, time.thread_time()
    for found in files_below(top, fall.since, wanted, first):
        if found is None:
            took = time.thread_time() - resumed
            spent, longest = spent + took, max(longest, took)
            if spent - longest > _SECONDS or weights[top] >= enough:
                break
            run_urgent_work()
            resumed = time.thread_time()
        elif found[1].st_ctime >= fall.since and is_wanted(*found):
            path = found[0]
            while len(path) >= len(top):
                sizes[path] += found[1].st_blocks * 512
                counts[path] += 1
                path = path.rpartition("/")[0]
    folder = top
    if not weights[top]:
        return None
    while True:
        child = max((path for path in weights if path.rpartition("/")[0] == folder), key=weights.__getitem__)
        if weights[child] < _MOST_OF_IT * weights[top] or not any(path.startswith(f"{child}/") for path in weights):
            return Written(folder, sizes[folder], counts[folder], child.rpartition("/")[2])
        folder = child
