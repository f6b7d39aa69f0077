"""Finding the writer that is about to fill a disk. This runs beside the worker, which may be deep in a survey."""

import collections
import contextlib
import os
import time
from typing import NamedTuple

from hermesd_tmp.cache.disks import Disk
from hermesd_tmp.cache.home import Home
from hermesd_tmp.cleanup.pauses import Pauses
from hermesd_tmp.linux import mounts, process, writers
from hermesd_tmp.linux.clock import file_time
from hermesd_tmp.linux.disk import space_at
from hermesd_tmp.linux.writers import OpenFile
from hermesd_tmp.rules import pausing as rules
from hermesd_tmp.rules.fall import Fall
from hermesd_tmp.rules.space import Amount
from hermesd_tmp.survey import makers
from hermesd_tmp.survey.growth import what_grew

_LOOK_AGAIN = 2.0  # at a process, which may have started another program since
_Key = tuple[int, int]


class _Sample(NamedTuple):
    at: float
    free: int
    sizes: dict[_Key, int]
    written: dict[str, int]  # by identity


class Runaways:
    """Of one file system. One thread at a time uses it."""

    def __init__(self, pauses: Pauses) -> None:
        self._pauses = pauses
        self._files: list[OpenFile] = []
        self._makers: dict[str, makers.Maker] = {}
        self._directories: dict[int, str] = {}  # where each process was last seen writing
        self._pids: set[int] = set()  # that have been looked at
        self._stale_at = self._pids_stale_at = 0.0
        self._samples: collections.deque[_Sample] = collections.deque(maxlen=256)

    def check(self, disk: Disk, mark: Amount, may_pause: bool, rate: float) -> None:
        """Note the size of what is being written. With `may_pause`, stop whoever is behind a critical fall."""
        if (start := time.monotonic()) >= self._stale_at:
            self._list(writers.open_files_lately(disk.device))
            self._list_makers(disk)
            self._stale_at = start + 10 * (time.monotonic() - start)
        space = space_at(disk.path)
        in_ram = mounts.mount_at(disk.path).type in mounts.IN_RAM
        now = _Sample(
            file_time(),
            space.free,
            {file.key: size for file in self._files if (size := writers.size_now(file)) is not None},
            {key: writers.bytes_written(each.process.pid, in_ram) for key, each in self._makers.items()},
        )
        if self._samples and now.free > self._samples[-1].free + mark.bytes / 32:
            self._samples.clear()  # room has been made, which would hide part of the fall
        earlier = next((each for each in reversed(self._samples) if each.free - now.free >= mark.bytes / 8), None)
        earlier = earlier or next(iter(self._samples), now)
        self._samples.append(now)
        if not (may_pause and rules.is_critical(space, mark, rate)):
            return
        growth = {key: size - earlier.sizes[key] for key, size in now.sizes.items() if key in earlier.sizes}
        if sum(max(size, 0) for size in growth.values()) <= (earlier.free - now.free) / 2:
            self._pause_by_count(disk, mark, earlier, now)
        culprits = {key: found for key in growth if growth[key] > 0 and (found := self._pausable(disk, key))}
        for key in rules.runaways({key: growth[key] for key in culprits}, earlier.free - now.free, mark):
            # Twice, since a shell may have forked another writer meanwhile.
            for _ in range(2):
                if found := self._pausable(disk, key):
                    self._pauses.pause(*found)
                self._list(writers.open_files(disk.device))
            self._samples.clear()

    def _pause_by_count(self, disk: Disk, mark: Amount, earlier: _Sample, now: _Sample) -> None:
        """No open file explains the fall, as under `tar x` or a loop that appends. The kernel counts what each process
        writes, but not where. So the count has to match the fall, and the cache has to show it.
        """
        fall, growth = earlier.free - now.free, {}
        for key, maker in self._makers.items():
            counts = [each.written[key] for each in self._samples if key in each.written]
            amount = counts[-1] - earlier.written.get(key, counts[0])
            found = process.find(maker.process.pid) if rules.could_be_behind(counts, amount, fall) else None
            with contextlib.suppress(OSError):
                if found and found.identity == key and key not in self._pauses.known and self._may_stop(found):
                    growth[key] = amount * (maker.home.settings.runaway == "pause")
        if not (chosen := rules.runaways(growth, fall, mark)):
            return
        pids = [self._makers[key].process.pid for key in chosen]
        hints = [self._directories[pid] for pid in pids if pid in self._directories]
        for home, roots in disk.roots.items():
            for root in (root for root in roots if root.is_managed):
                first = [*hints, *home.recent_paths()]
                grown = what_grew(root.real_path, Fall(earlier.at, fall, False), (), lambda: None, 0.6 * fall, first)
                if grown and grown.bytes > fall / 2:
                    is_one = grown.files == 1
                    self._pauses.pause(home, os.path.join(grown.path, grown.largest) if is_one else grown.path, chosen)
                    self._samples.clear()
                    return

    def _list(self, files: list[OpenFile]) -> None:
        self._files = [file for file in files if file.is_written]
        self._directories = {pid: each for pid, each in self._directories.items() if pid in self._pids}
        self._directories |= {file.pid: os.path.dirname(file.path) for file in self._files}

    def _list_makers(self, disk: Disk) -> None:
        if (now := time.monotonic()) >= self._pids_stale_at:
            self._pids, self._pids_stale_at = set(), now + _LOOK_AGAIN
        before, self._pids = self._pids, set(process.pids())
        new = makers.find(disk.homes, self._pids - before | {file.pid for file in self._files}, self._files)
        self._makers = {key: each for key, each in self._makers.items() if each.process.pid in self._pids}
        self._makers |= {each.process.identity: each for each in new}

    def _pausable(self, disk: Disk, key: _Key) -> tuple[Home, str, list[str]] | None:
        """The home that it falls under, the file's path, and those of its writers that may be stopped."""
        files = {file.pid: file for file in self._files if file.key == key and file.pid != process.own_pid()}
        identities, paths = [], [file.path for file in files.values()][:1]
        for pid, file in files.items():
            with contextlib.suppress(OSError):
                found = process.find(pid)
                if found is None or writers.size_now(file) is None:
                    continue
                if known := self._pauses.known.get(found.identity):
                    if known.is_resumed:
                        return None
                elif self._may_stop(found):
                    identities.append(found.identity)
                    paths += writers.temp_directories(pid)
        home = makers.home_of(disk.homes, paths)
        if not identities or home is None or home.settings.runaway != "pause":
            return None
        return home, paths[0], identities

    def _may_stop(self, found: process.Process) -> bool:
        """A terminal's shell would run the rest of the line. One that is stopped already is not ours to resume."""
        if found.has_terminal or found.is_stopped or found.pid == 1 or found.identity in self._pauses.hermeses:
            return False
        return process.is_ours(found.pid) and not rules.is_hermes(process.argv_of(found.pid))
