"""Logs that fill a disk: finding them at any depth, and freeing their middle."""

import contextlib
import itertools
import os
import stat
from collections.abc import Iterator, Sequence

from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.roots import Root
from hermesd_tmp.linux import disk, tree
from hermesd_tmp.linux.clock import file_time
from hermesd_tmp.rules.relief import Item, Log, gain_from, hole_in, is_data, is_log
from hermesd_tmp.rules.units import MINUTE
from hermesd_tmp.survey.growth import files_below

_STEPS = 200  # directories, or batches of names, in one round


class Logs:
    """Of one home. Most are open, and /proc shows those at once. One that is opened for each line has to be sought."""

    def __init__(self, home: Home, roots: Sequence[Root]) -> None:
        self._home, self._roots = home, roots
        self._known: set[str] = set()
        self._search: Iterator[tuple[str, os.stat_result] | None] = iter(())

    def seek(self, to_the_end: bool) -> None:
        """A little more in each round, so that a large cache does not hold up the first trim."""
        if to_the_end or not self._go_on(_STEPS):
            since = file_time() - MINUTE
            searches = (files_below(root.real_path, since, lambda name, _: bool(is_log(name))) for root in self._roots)
            self._search = itertools.chain.from_iterable(searches)
            self._go_on(None if to_the_end else _STEPS)

    def trimmable(self, being_written: set[str], is_full: bool) -> list[Item]:
        logs, now, items = [path for path in being_written if is_log(os.path.basename(path))], file_time(), []
        self._known |= {path for root in self._roots for path in logs if root.holds(path)}
        for path in list(self._known):
            try:
                found = os.lstat(path)
            except OSError:
                self._known.discard(path)
                continue
            is_stalled = is_full and path in being_written
            log = Log(found.st_size, found.st_blocks * 512, found.st_nlink, now - found.st_mtime, is_stalled)
            if stat.S_ISREG(found.st_mode) and (gain := gain_from(log, self._home.settings.log_tail)):
                items += [Item(name, now, gain, 0, file=path) for name in self._home.entries_at(path)[:1]]
            elif log.quiet_for > MINUTE:
                self._known.discard(path)
        return items

    def _go_on(self, steps: int | None) -> bool:
        """False if the search had already ended."""
        count, since = 0, file_time() - MINUTE
        for count, found in enumerate(itertools.islice(self._search, steps), 1):  # noqa: B007
            self._home.runtime.heartbeat()
            if found and found[1].st_mtime >= since:
                self._known.add(found[0])
        return count > 0


def trim(directory: int, below: str, log_tail: float, expected: int) -> bool:
    """The path is followed from an open folder, and through no symlink.

    False if it would not free about as much, or is no log after all.
    """
    *parents, name = below.split("/")
    with contextlib.ExitStack() as stack:
        for parent in parents:
            stack.callback(os.close, directory := tree.open_directory(directory, parent))
        stack.callback(os.close, fd := os.open(name, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=directory))
        found = os.fstat(fd)
        gain = gain_from(Log(found.st_size, found.st_blocks * 512, found.st_nlink, 0, False), log_tail)
        if is_worth_it := stat.S_ISREG(found.st_mode) and gain > expected / 2 and not is_data(os.pread(fd, 512, 0)):
            disk.punch_hole(fd, *hole_in(found.st_size, log_tail))
    return is_worth_it
