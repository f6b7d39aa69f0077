"""Free space and the sizes of folders over time: the ledger's table `measurements`, thinned as it ages.

New ones wait in memory for the end of a sweep, and for a disk that has space for them.
"""

import json
import os
import sqlite3
import threading
import zlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hermesd_tmp.linux.space import space_at
from hermesd_tmp.quantities import DAY, HOUR, MIB
from hermesd_tmp.state.ledger import Ledger

# Up to which age, and how far apart they then lie.
_READINGS = ((14 * DAY, HOUR / 2), (400 * DAY, DAY))
_SIZES = ((DAY, HOUR), (30 * DAY, DAY), (400 * DAY, 14 * DAY))
_LEAST_FREE = 4 * MIB


class Reading(NamedTuple):
    disk: str  # its mount point, since a device's number can change at a boot
    time: float
    free: int
    free_inodes: int
    has_sizes: bool = False


class Sizes(NamedTuple):
    """The largest folders and files of a disk. The path of a folder ends in a slash."""

    of: Mapping[str, Sequence[int]]  # bytes and inodes
    cut: Sequence[str]  # folders that the budget did not reach the end of; they have no size
    least: int  # what is smaller may be missing
    seconds: float  # of CPU time


class Measurements:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._lock = ledger, threading.Lock()
        self._waiting: dict[Reading, bytes | None] = {}  # replaced, never changed

    def add(self, reading: Reading, sizes: Sizes | None = None) -> Reading:
        reading = reading._replace(has_sizes=sizes is not None)
        with self._lock:
            waiting = self._waiting | {reading: zlib.compress(json.dumps(sizes).encode()) if sizes else None}
            self._waiting = {each: waiting[each] for each in thinned(list(waiting), reading.time)}
        return reading

    def readings(self, disk: str, now: float) -> list[Reading]:
        """Oldest first, and without those that a wrong clock has dated in the future."""
        return sorted(each for each in {*self._waiting, *self._stored()} if each.disk == disk and each.time <= now + 1)

    def sizes(self, reading: Reading) -> Sizes | None:
        """None if it has been thinned out meanwhile."""
        stored = "SELECT sizes FROM measurements WHERE disk = ? AND time = ? AND sizes NOT NULL"
        waiting = self._waiting.get(reading)
        for (data,) in [(waiting,)] if waiting else self._ledger.query(stored, _key(reading)):
            return Sizes(*json.loads(zlib.decompress(data)))
        return None

    def flush(self) -> None:
        waiting = self._waiting
        if not waiting or space_at(self._ledger.path).free < _LEAST_FREE:
            return
        every = [*self._stored(), *waiting]
        dropped = set(every).difference(thinned(every, max(each.time for each in waiting)))

        def write(db: sqlite3.Connection) -> None:
            rows = [(*_key(each), each.free, each.free_inodes, data) for each, data in waiting.items()]
            db.executemany("REPLACE INTO measurements VALUES (?, ?, ?, ?, ?)", rows)
            db.executemany("DELETE FROM measurements WHERE disk = ? AND time = ?", map(_key, dropped))

        if self._ledger.write(write):
            with self._lock:
                self._waiting = {each: data for each, data in self._waiting.items() if each not in waiting}

    def _stored(self) -> list[Reading]:
        query = "SELECT disk, time, free, free_inodes, length(sizes) FROM measurements"
        rows = self._ledger.query(query) if self._ledger.has_all_tables() else []
        return [Reading(os.fsdecode(row[0]), row[1], row[2], row[3], bool(row[4])) for row in rows]


def thinned(readings: Sequence[Reading], now: float) -> list[Reading]:
    """The first of each period, and the very last."""
    first: dict[object, Reading] = {}
    last: dict[object, Reading] = {}
    for each in sorted(readings):
        steps = _SIZES if each.has_sizes else _READINGS
        if step := next((step for age, step in steps if abs(now - each.time) <= age), None):
            first.setdefault((each.disk, each.has_sizes, step, each.time // step), each)
            last[each.disk, each.has_sizes, each.time > now] = each
    return list({*first.values(), *last.values()})


def _key(reading: Reading) -> tuple[bytes, float]:
    return os.fsencode(reading.disk), reading.time
