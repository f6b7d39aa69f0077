"""Searching directories, at a bounded cost, for what has been written lately. It changes no timestamp."""

import collections
import contextlib
import heapq
import math
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from hermesd_tmp.linux import mounts, tree
from hermesd_tmp.rules.fall import Fall
from hermesd_tmp.rules.names import PRIVATE

_SECONDS = 0.5  # of CPU time, for one top
_FILES_OF_OLD = 20_000  # in directories that have gained no name, this many files are looked at
_RARELY_GROWS = ("node_modules", ".git", "site-packages", "__pycache__")
_MOST_OF_IT = 0.6


class Grown(NamedTuple):
    path: str
    bytes: int
    files: int
    largest: str  # the child that has most of it


def files_below(
    top: str, since: float, wanted: Callable[[str, bool], bool], skip: Iterable[str] = ()
) -> Iterator[tuple[str, os.stat_result] | None]:
    """Path and lstat of regular files, and None after each few. Directories that have changed `since` come first.

    `wanted(name, is_in_changed_directory)` says which files to look at. No symlink or mount is crossed.
    """
    queue, skipped = [(False, 0, top, True)], set(skip)
    device = mounts.table().holding(top).device
    while queue:
        _, cost, path, is_changed = heapq.heappop(queue)
        found: list[tuple[str, os.stat_result]] = []
        with contextlib.suppress(OSError):
            fd = tree.open_directory(None, path)
            try:
                with os.scandir(fd) as listing:
                    children = [(child.name, child.is_dir(follow_symlinks=False)) for child in listing]
            finally:
                os.close(fd)
            points = mounts.table().at
            for count, (name, is_directory) in enumerate(children, 1):
                below = f"{path.rstrip('/')}/{name}"
                if below in skipped or name == PRIVATE or (below in points and points[below].device != device):
                    continue
                with contextlib.suppress(OSError):
                    if is_directory:
                        is_new = os.lstat(below).st_ctime >= since
                        heapq.heappush(queue, (not is_new, cost + 1 + 5 * (name in _RARELY_GROWS), below, is_new))
                    elif wanted(name, is_changed) and stat.S_ISREG((file := os.lstat(below)).st_mode):
                        found.append((below, file))
                if not count % tree.HEARTBEAT_EVERY:
                    yield from (*found, None)
                    found = []
        yield from (*found, None)


def what_grew(
    top: str, fall: Fall, skip: Iterable[str], run_urgent_work: Callable[[], None], enough: float = math.inf
) -> Grown | None:
    """The deepest folder that has most of what has been written below `top` since the fall began.

    The search ends early at `enough` bytes.
    """
    sizes, counts, old = collections.Counter[str](), collections.Counter[str](), 0

    def wanted(_: str, is_changed: bool) -> bool:
        nonlocal old
        return is_changed or (old := old + 1) < _FILES_OF_OLD

    deadline = time.thread_time() + _SECONDS
    for found in files_below(top, fall.since, wanted, skip):
        if found is None:
            if (paused := time.thread_time()) > deadline or sizes[top] >= enough:
                break
            run_urgent_work()
            deadline += time.thread_time() - paused
        elif found[1].st_ctime >= fall.since:
            path = found[0]
            while len(path) >= len(top):
                sizes[path] += found[1].st_blocks * 512
                counts[path] += 1
                path = path.rpartition("/")[0]
    weights, folder = counts if fall.of_inodes else sizes, top
    if not weights[top]:
        return None
    while True:
        child = max((path for path in weights if path.rpartition("/")[0] == folder), key=weights.__getitem__)
        if weights[child] < _MOST_OF_IT * weights[top] or not any(path.startswith(f"{child}/") for path in weights):
            return Grown(folder, sizes[folder], counts[folder], child.rpartition("/")[2])
        folder = child
