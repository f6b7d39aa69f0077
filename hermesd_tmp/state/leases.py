"""Session leases, in a file that is only appended to: taking one costs a write, and waits for no other reader.

The first line is `{"born": <when records began>, "id": <random>}`. Each later one is
`[key, name, seen, until, holders]`, or `[key]` to forget; the last line for a key counts. A record has a newline on
both sides, so that one torn by a full disk or a power cut spoils no other. A daemon syncs within half a second, and a
command before it returns.

Methods raise OSError, or Error("ledger_unavailable"); callers then treat session directories as `unsure`.
"""

import contextlib
import json
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from hermesd_tmp.errors import Error
from hermesd_tmp.linux import locks
from hermesd_tmp.linux.syscalls import closing_fd
from hermesd_tmp.linux.waiting import may_wait
from hermesd_tmp.state.directory import StateDirectory, open_regular, sync

_PATIENCE = 5.0
_SPARE_LINES = 1000  # beyond twice the live records, before the file is written anew
_encode = json.JSONEncoder(separators=(",", ":")).encode


class Lease(NamedTuple):
    key: str  # the entry's name, or the real path of a directory outside the cache
    name: str
    seen: float  # when it was last opened, closed or found held
    until: float  # when its ttl ends, or 0
    holders: str  # process identities, space-separated


class Leases:
    def __init__(self, state: StateDirectory, clock: Callable[[], float], check: Callable[[bool], None]) -> None:
        """`check(create)` raises unless the state is in this format, and brings it there if it can."""
        self.path = f"{state.path}/leases"
        self.born: float | None = None
        self._state, self._clock, self._check = state, clock, check
        self._lock = threading.RLock()
        self._leases: dict[str, Lease] = {}
        self._header = b""
        self._offset = self._lines = 0
        self._seen: tuple[int, int, int] | None = None  # the file's stat, or None while there is no file
        self._is_behind = False  # the file lacks something that is known here, or is damaged
        self._is_dirty = False

    def all(self) -> dict[str, Lease]:
        self._check(False)
        with self._lock:
            self._catch_up()
            return dict(self._leases)

    def get(self, key: str) -> Lease | None:
        self._check(False)
        with self._lock:
            self._catch_up()
            return self._leases.get(key)

    def add(self, lease: Lease) -> bool:
        """False if its key is taken."""
        with self._writing(insist=True):
            if is_new := lease.key not in self._leases:
                self._append([lease])
        return is_new

    def save(self, lease: Lease) -> None:
        with self._writing(insist=True):
            self._append([lease])

    def end(self, lease: Lease) -> None:
        """As `save`, but a disk too full for the record must not stop its owner from freeing some."""
        try:
            self.save(lease)
        except (OSError, Error):
            self._leases[lease.key] = lease

    def tidy(self, held: Iterable[str] = (), gone: Iterable[Lease] = ()) -> None:
        """Note that sessions are still held, and drop others unless they have been opened again since."""
        try:
            with self._writing(insist=False):
                known, now = self._leases, self._clock()
                renewed = [known[key]._replace(seen=now) for key in held if key in known]
                self._append([*renewed, *((lease.key,) for lease in gone if known.get(lease.key) == lease)])
                if self._is_behind or self._lines > 2 * len(known) + _SPARE_LINES:
                    self._rewrite()
        except (OSError, Error):  # the next sweep tries again
            return

    def adopt(self, leases: Iterable[Lease], born: float, write: bool) -> None:
        """Take over the records of format 1. With `write`, they are on the disk when this returns."""
        with locks.holding(self._state.home, locks.Lock.LEASES, _PATIENCE), self._lock:
            self._catch_up()
            for lease in leases:
                self._leases[lease.key] = max(self._leases.get(lease.key, lease), lease, key=lambda each: each.seen)
            self.born = max(born, self.born or born)
            if write:
                self._rewrite()

    @property
    def is_lost(self) -> bool:
        if self.born is not None:
            with self._lock, contextlib.suppress(OSError):  # a survey says that it cannot be read
                self._catch_up()
        return self._is_behind

    def sync(self, *directories: str) -> None:
        """Put on the disk what has been appended, and the directories in which sessions were made."""
        is_dirty, self._is_dirty = self._is_dirty, False
        for path in (self.path, *directories) if is_dirty else ():
            sync(path)

    @contextlib.contextmanager
    def _writing(self, insist: bool) -> Iterator[None]:
        if self._seen is None or self._is_behind:
            may_wait()
            self._state.ensure(insist)
        self._check(self._seen is None)
        with locks.holding(self._state.home, locks.Lock.LEASES, _PATIENCE), self._lock:
            self._catch_up()
            if self._seen is None:
                may_wait()
                self._state.ensure(insist)
                self._rewrite()
            yield

    def _catch_up(self) -> None:
        """Read what other processes have written."""
        try:
            if _signature(os.stat(self.path)) == self._seen:
                return
            with open_regular(self.path) as file:
                found, header = os.fstat(file.fileno()), file.readline()
                if header == self._header and found.st_size >= self._offset:
                    file.seek(self._offset)
                start, data = file.tell(), file.read()
        except FileNotFoundError:
            self._seen, self._header, self._is_behind = None, b"", self.born is not None
            return
        before, born = self._leases, self.born
        if start != self._offset or header != self._header or not header:
            self._leases, self._header, self._lines, self._is_behind = {}, header, 0, False
            try:
                self.born = float(json.loads(header)["born"])
            except (ValueError, LookupError, TypeError):
                self._note_damage()
        whole = data[: data.rfind(b"\n") + 1]
        for line in filter(None, whole.split(b"\n")):
            try:
                key, *rest = json.loads(line)
                self._apply(Lease(key, str(rest[0]), float(rest[1]), float(rest[2]), str(rest[3])) if rest else (key,))
            except (ValueError, LookupError, TypeError):
                self._note_damage()
        self._offset, self._seen = start + len(whole), _signature(found)
        if born not in (None, self.born) and before.keys() - self._leases.keys():  # ours was deleted meanwhile
            self._leases, self._is_behind = before | self._leases, True

    def _note_damage(self) -> None:
        """A session without a record counts as active since `born`."""
        self.born, self._is_behind = self._clock(), True

    def _apply(self, record: Lease | tuple[str]) -> None:
        self._lines += 1
        if isinstance(record, Lease):
            self._leases[record.key] = record
        else:
            self._leases.pop(record[0], None)

    def _append(self, records: list[Lease | tuple[str]]) -> None:
        if not records:
            return
        data = _lines_of(records)
        with closing_fd(os.open(self.path, os.O_WRONLY | os.O_APPEND)) as fd:
            while True:
                try:
                    if os.write(fd, data) == len(data):
                        break
                except OSError as error:
                    if not self._state.spend_spares(error):
                        raise
            found = os.fstat(fd)
        self._offset, self._seen, self._is_dirty = found.st_size, _signature(found), True
        for record in records:
            self._apply(record)

    def _rewrite(self) -> None:
        born = self._clock() if self.born is None else self.born
        header = _encode({"born": born, "id": os.urandom(6).hex()}).encode() + b"\n"
        self._state.write(self.path, data := header + _lines_of(self._leases.values()))
        self.born, self._header, self._offset, self._lines = born, header, len(data), len(self._leases)
        self._seen, self._is_behind = _signature(os.stat(self.path)), False


def _lines_of(records: Iterable[Lease | tuple[str]]) -> bytes:
    return "".join([f"\n{_encode(record)}\n" for record in records]).encode()


def _signature(found: os.stat_result) -> tuple[int, int, int]:
    return found.st_ino, found.st_size, found.st_mtime_ns
