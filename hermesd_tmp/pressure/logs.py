"""The logs on one disk: which are growing, and whether that is why it fills."""

import contextlib
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from hermesd_tmp.cache.disks import Disk
from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.trash import Item
from hermesd_tmp.linux import process, writers
from hermesd_tmp.linux.disk import file_time
from hermesd_tmp.pressure.policy import LONGEST_GAP
from hermesd_tmp.prune.trim import gain_from, is_job_log, is_log
from hermesd_tmp.quantities import MINUTE

_MOMENT = 0.015


class Log(NamedTuple):
    home: Home
    item: Item  # with what a trim would free
    allocated: int
    sessions: set[int]  # of its writers; none if it is opened anew for each line


class Growth:
    """The sizes of the logs at a few levels of free space. Comparing the two needs no clock."""

    def __init__(self) -> None:
        self._readings: list[tuple[int, dict[str, int]]] = []

    def causes(self, disk: Disk, free: int, floor: int) -> list[Log]:
        """Takes a reading. Returns the logs that have taken most of what went since an earlier one, largest first."""
        logs, span = live_logs(disk), floor / 2
        readings = [each for each in self._readings if each[0] > free]
        earlier = next((each for each in reversed(readings) if each[0] - free >= span), None)
        if not readings or readings[-1][0] - free >= span / 2:
            readings.append((free, {log.item.file: log.allocated for log in logs}))
        self._readings = readings[-8:]
        then, sizes = earlier or readings[0]
        grown = {log.item.file: log.allocated - sizes.get(log.item.file, log.allocated) for log in logs}
        if then == free or sum(grown.values()) < (then - free) / 2:
            return []
        causes = [log for log in logs if grown[log.item.file] >= max(grown.values()) / 4]
        return sorted(causes, key=lambda log: -log.item.bytes)

    def forget(self) -> None:
        self._readings = []


def live_logs(disk: Disk) -> list[Log]:
    """Those in managed directories that have been written in the last minute."""
    opened = [file for file in writers.open_files(disk.device) if file.is_written and not file.is_deleted]
    names = ((file, os.path.basename(file.path)) for file in opened)
    paths = {file.path for file, name in names if is_job_log(name) or (is_log(name) and writers.is_logged_to(file))}
    logs: list[Log] = []
    for home, roots in disk.answering().roots.items():
        for path in {*paths, *_job_logs(home)}:
            if any(root.is_managed and root.holds(path) for root in roots):
                with contextlib.suppress(OSError):  # it has just gone
                    logs += _if_live(home, path, (file.pid for file in opened if file.path == path))
    return logs


def _if_live(home: Home, path: str, pids: Iterable[int]) -> list[Log]:
    found, now = os.lstat(path), file_time()
    if not stat.S_ISREG(found.st_mode) or now - found.st_mtime >= MINUTE:
        return []
    allocated, sessions = found.st_blocks * 512, {each.session for each in map(process.find, pids) if each}
    gain = gain_from(found.st_size, allocated, found.st_nlink, home.settings.log_tail)
    items = [Item(name, now, gain, 0, file=path) for name in home.caches.entries_at(path)[:1]]
    return [Log(home, item, allocated, sessions) for item in items]


def still_growing(logs: list[Log], read_free: Callable[[], int]) -> list[Log]:
    """Work that has just ended has fitted. One that writes in bursts is waited for, as long as free space holds."""
    sizes = [os.lstat(log.item.file).st_size for log in logs]
    free, deadline = read_free(), time.monotonic() + LONGEST_GAP
    while logs:
        time.sleep(_MOMENT)
        is_over = read_free() != free or time.monotonic() > deadline
        grown = [log for log, size in zip(logs, sizes, strict=True) if os.lstat(log.item.file).st_size > size]
        if grown or is_over:
            return grown
    return []


def _job_logs(home: Home) -> Iterator[str]:
    """A job may open its log anew for each line, and then /proc does not show it."""
    largest = (os.path.realpath(home.caches.path_of(line.name)) for line in home.inventory.summary.largest)
    for path in (*home.recent_paths(), *largest):
        yield from (each for each in (path, f"{path}.log") if is_job_log(os.path.basename(each)))
