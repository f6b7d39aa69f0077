"""One walk over some folders, which keeps the sizes of the largest things in them.

It enters no mount, and no directory of another user's, which could not be read without changing its atime.
A file with several names counts in equal parts for each, so hard links take no memory and no order matters.
"""

import contextlib
import heapq
import json
import os
import stat
import sys
import time
from collections.abc import Callable, Sequence

from hermesd_tmp.linux import mounts, tree
from hermesd_tmp.linux.syscalls import closing_fd

INODE = 4096  # bytes that one weighs, so that a heap of empty files is large too
_MOST, _SMALLEST = 800, 64 << 10
_DEEPEST, _DEEPEST_KEPT = 64, 12
_EVERY = 256  # names between two looks at the budget


class _OutOfTime(Exception):
    pass


class Walk:
    def __init__(self, skip: Sequence[str], seconds: float, heartbeat: Callable[[], None]) -> None:
        """`seconds` are of CPU time."""
        self._skip, self._heartbeat, self._left = set(skip), heartbeat, seconds
        self._seconds, self._since, self._names = seconds, time.thread_time(), 0
        self._largest: list[tuple[int, str, int, int]] = [(_SMALLEST, "", 0, 0)] * _MOST  # a heap, by weight
        self._tops: dict[str, tuple[int, int]] = {}
        self._cut: list[str] = []
        self._way: list[str] = []  # to the folder in hand
        self._sums: list[list[int]] = []

    def run(self, tops: Sequence[str]) -> tuple[dict[str, tuple[int, int]], list[str], int, float]:
        """The fields of `Sizes`. A top that lies in a later one is not read twice."""
        for top in (f"{each}/" for each in tops):
            if top not in self._tops and top not in self._cut and not top.startswith(tuple(self._tops)):
                self._measure(top)
        largest = {path: (size, inodes) for _, path, size, inodes in self._largest if path}
        return dict(sorted((largest | self._tops).items())), self._cut, self._largest[0][0], self._seconds - self._left

    def _measure(self, top: str) -> None:
        self._way, self._sums = [], [[0, 0]]
        parent, name = os.path.split(top[:-1])
        try:
            with closing_fd(os.open(parent, os.O_PATH)) as fd:
                tree.walk(fd, name, lambda at, trail: self._enter(at, trail[1], top), self._visit, self._leave)
                self._tops[top] = self._sums[0][0], self._sums[0][1]
        except FileNotFoundError:
            self._tops[top] = 0, 0
        except (OSError, _OutOfTime):  # or a folder was moved under the walk
            self._cut += self._way[:_DEEPEST_KEPT] or [top]

    def _enter(self, parent: int, name: str, top: str) -> int | None:
        path = f"{self._way[-1]}{name}/" if self._way else top
        self._tick()
        if path in self._tops:
            self._add(*self._tops[path])
            return None
        if path in self._cut:
            raise _OutOfTime
        if self._way and (path[:-1] in mounts.table().at or path[:-1] in self._skip or len(self._way) > _DEEPEST):
            return None
        try:
            fd = os.open(name, tree.DIRECTORY | os.O_NOATIME, dir_fd=parent)
        except OSError:  # it has gone, or is another's, as /tmp itself is
            if self._way or not os.access(name, os.R_OK | os.X_OK, dir_fd=parent):
                return None
            fd = os.open(name, tree.DIRECTORY, dir_fd=parent)
        self._way.append(path)
        self._sums.append([os.fstat(fd).st_blocks * 512, 1])
        return fd

    def _visit(self, fd: int, _: tree.Trail) -> list[str]:
        here, table, subdirectories = self._way[-1], mounts.table(), []
        size = inodes = 0
        least, remote = self._largest[0][0] - INODE, table.remote_names
        with os.scandir(fd) as children:
            for child in children:
                if child.name in remote and here + child.name in table.at:
                    continue
                if child.is_dir(follow_symlinks=False):
                    subdirectories.append(child.name)
                    continue
                try:
                    found = child.stat(follow_symlinks=False)
                except OSError:
                    continue
                own = found.st_blocks * 512 // (found.st_nlink or 1)
                if own > least and stat.S_ISREG(found.st_mode):
                    if here + child.name in table.at:
                        continue
                    self._keep(here + child.name, own, 1)
                size, inodes = size + own, inodes + 1
                if not inodes % _EVERY:
                    self._tick(_EVERY)
        self._names += inodes % _EVERY
        self._add(size, inodes)
        return subdirectories

    def _leave(self, *_: object) -> None:
        path, (size, inodes) = self._way.pop(), self._sums.pop()
        self._keep(path, size, inodes)
        self._add(size, inodes)

    def _add(self, size: int, inodes: int) -> None:
        self._sums[-1][0] += size
        self._sums[-1][1] += inodes

    def _keep(self, path: str, size: int, inodes: int) -> None:
        if len(self._way) <= _DEEPEST_KEPT:
            heapq.heappushpop(self._largest, (size + inodes * INODE, path, size, inodes))

    def _tick(self, names: int = 4) -> None:
        self._names += names
        if self._names >= _EVERY or self._left <= 0:
            self._left -= time.thread_time() - self._since
            self._heartbeat()
            self._names, self._since = 0, time.thread_time()
            if self._left <= 0:
                raise _OutOfTime


def answer() -> None:
    """In a process of its own: a thread at idle priority would keep the GIL from the guard."""
    tops, skip, seconds, daemon = json.load(sys.stdin)

    def end_with_the_daemon() -> None:
        if os.getppid() != daemon:
            sys.exit(1)

    with contextlib.suppress(PermissionError):  # a sandbox may forbid it
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))  # the priority of its reads follows from this
    json.dump(Walk(skip, seconds, end_with_the_daemon).run(tops), sys.stdout)
