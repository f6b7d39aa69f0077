"""Finding the writer that is about to fill a disk. This runs beside the worker, which may be deep in a survey."""

import collections
import contextlib
import time
from typing import NamedTuple

from hermesd_tmp.cache.disks import Disk
from hermesd_tmp.cache.home import Home
from hermesd_tmp.cleanup.pauses import Pauses
from hermesd_tmp.linux import process, writers
from hermesd_tmp.linux.disk import space_at
from hermesd_tmp.linux.writers import OpenFile
from hermesd_tmp.rules import pausing as rules
from hermesd_tmp.rules.space import Amount

_Key = tuple[int, int]


class _Sample(NamedTuple):
    free: int
    sizes: dict[_Key, int]


class Runaways:
    """Of one file system. One thread at a time uses it."""

    def __init__(self, pauses: Pauses) -> None:
        self._pauses = pauses
        self._files: list[OpenFile] = []
        self._stale_at = 0.0
        self._samples: collections.deque[_Sample] = collections.deque(maxlen=256)

    def check(self, disk: Disk, mark: Amount, may_pause: bool, rate: float) -> None:
        """Note the size of what is being written. With `may_pause`, stop whoever is behind a critical fall."""
        if (start := time.monotonic()) >= self._stale_at:
            self._list(disk)
            self._stale_at = start + 10 * (time.monotonic() - start)
        space = space_at(disk.path)
        now = _Sample(
            space.free, {file.key: size for file in self._files if (size := writers.size_now(file)) is not None}
        )
        if self._samples and now.free > self._samples[-1].free + mark.bytes / 32:
            self._samples.clear()  # room has been made, which would hide part of the fall
        earlier = next((each for each in reversed(self._samples) if each.free - now.free >= mark.bytes / 8), None)
        earlier = earlier or next(iter(self._samples), now)
        self._samples.append(now)
        if not (may_pause and rules.is_critical(space, mark, rate)):
            return
        growth = {key: size - earlier.sizes[key] for key, size in now.sizes.items() if key in earlier.sizes}
        culprits = {key: found for key in growth if growth[key] > 0 and (found := self._pausable(disk, key))}
        for key in rules.runaways({key: growth[key] for key in culprits}, earlier.free - now.free, mark):
            # Twice, since a shell may have forked another writer meanwhile.
            for _ in range(2):
                if found := self._pausable(disk, key):
                    self._pauses.pause(*found)
                self._list(disk)
            self._samples.clear()

    def _list(self, disk: Disk) -> None:
        self._files = [file for file in writers.open_files(disk.device) if file.is_written]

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
        home = next((home for path in paths for home in disk.homes if _is_in_cache(home, path)), None)
        if not identities or home is None or home.settings.runaway != "pause":
            return None
        return home, paths[0], identities

    def _may_stop(self, found: process.Process) -> bool:
        """A terminal's shell would run the rest of the line. One that is stopped already is not ours to resume."""
        if found.has_terminal or found.is_stopped or found.pid == 1 or found.identity in self._pauses.hermeses:
            return False
        return process.is_ours(found.pid) and not rules.is_hermes(process.argv_of(found.pid))


def _is_in_cache(home: Home, path: str) -> bool:
    real = home.reach.resolve(path) or path
    return any(f"{real}/".startswith(f"{root.real_path}/") for root in home.managed_roots())
