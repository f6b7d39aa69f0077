"""The SQLite ledger: a bounded history, and notes on entries. Its version is that of all the state.

It maps no shared memory, which gives SIGBUS on a full btrfs and fails on FUSE with direct_io: so it has a rollback
journal, and a write-ahead log of format 1 is only ever opened with exclusive locking. It is open only while it is used.
Reading never creates it, and what cannot be written yet waits in memory.
Only SQLite's CORRUPT and NOTADB mean damage. On a full disk a healthy ledger gives an I/O error.
"""

import collections
import contextlib
import dataclasses
import errno
import json
import os
import sqlite3
import threading
import urllib.parse
from collections.abc import Callable, Mapping, Sequence
from enum import StrEnum, auto
from typing import Any, NamedTuple

from hermesd_tmp.errors import Error
from hermesd_tmp.events import Topic
from hermesd_tmp.linux.disk import FULL, refusal_at
from hermesd_tmp.linux.space import space_at
from hermesd_tmp.linux.waiting import may_wait
from hermesd_tmp.quantities import MIB
from hermesd_tmp.state.directory import StateDirectory, discard, open_regular
from hermesd_tmp.state.origins import Origin
from hermesd_tmp.text import shown

VERSION = 3
HISTORY_ROWS = 10_000
_LATEST = 100
_SCHEMA = (
    "history (id INTEGER PRIMARY KEY, time REAL, name BLOB, kind TEXT, action TEXT, reason TEXT, actor TEXT,"
    " bytes INTEGER, idle REAL, origin TEXT)",
    "meta (key TEXT PRIMARY KEY, value TEXT) WITHOUT ROWID",
    "entries (name BLOB PRIMARY KEY, refreshed_to REAL, true_mtime REAL, true_ctime REAL, ahead_since REAL)"
    " WITHOUT ROWID",
    "incidents (key BLOB PRIMARY KEY, kind TEXT, time REAL, path BLOB, cause TEXT, until REAL, ending TEXT,"
    " pid INTEGER, program TEXT, bytes INTEGER, dry_run INTEGER) WITHOUT ROWID",
    "measurements (disk BLOB, time REAL, free INTEGER, free_inodes INTEGER, sizes BLOB, PRIMARY KEY (disk, time))",
)
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_RECORD = "time, name, kind, action, reason, actor, bytes, idle, origin"


class Action(StrEnum):
    TRASHED = auto()
    DELETED = auto()
    TRIMMED = auto()
    PURGED = auto()
    RESTORED = auto()


class Record(NamedTuple):
    """One line of the history."""

    time: float
    name: str
    kind: str
    action: Action
    reason: str
    actor: str
    bytes: int
    idle: float
    origin: Origin = Origin()


class Note(NamedTuple):
    """What is known of an entry that its files do not say."""

    refreshed_to: float | None = None  # the mtime that keeping it warm gave its top, in place of the next two
    true_mtime: float | None = None
    true_ctime: float | None = None
    ahead_since: float | None = None  # when a sweep first saw times in it that lie in the future


class Incident(NamedTuple):
    kind: str  # pause, trim, low, or removal for one that `mode: watch` has left undone
    time: float
    path: str
    cause: str
    until: float | None = None
    end: str | None = None
    pid: int | None = None
    program: str | None = None
    bytes: int | None = None
    dry_run: bool = False

    @property
    def key(self) -> str:
        """What would have been done stands once, however often it comes up."""
        return f"{self.kind} {self.pid} {0 if self.dry_run else self.time} {self.path}"


class Ledger:
    def __init__(
        self,
        state: StateDirectory,
        emit: Callable[[Topic, str], None],
        upgrade: Callable[[sqlite3.Connection, int, bool], None],
    ) -> None:
        self.path = f"{state.path}/ledger.sqlite"
        self.damaged_path = f"{self.path}.damaged"
        self.problem: Error | None = None
        self._state, self._emit, self._upgrade = state, emit, upgrade
        self._lock = threading.RLock()
        self.is_current = self._is_sound = False
        self._records: collections.deque[Record] = collections.deque(maxlen=HISTORY_ROWS)
        self._meta: dict[str, object] = {}
        self._incidents: dict[str, Incident] = {}
        self._noted: set[str] = set()  # the keys of dry runs

    def check(self, create: bool = False) -> None:
        """Raises Error("ledger_unavailable") unless the state is in this release's format, or can be brought to it."""
        if self.is_current and not create:
            return
        may_wait()
        with self._lock:
            header = self._header()
            if header != (VERSION, False) and (header or create):
                try:
                    self._run(lambda _: [], create=True)
                except Error:
                    if create or not (header == (2, False) or self._read_format_1()):
                        raise
                    return
            self.is_current = True

    def get(self, key: str) -> Any:
        with contextlib.suppress(KeyError):
            return self._meta[key]
        rows = self.query("SELECT value FROM meta WHERE key = ?", [key])
        return json.loads(rows[0][0]) if rows else None

    def put(self, key: str, value: object) -> None:
        self._meta[key] = value

    def record(self, record: Record) -> None:
        self._records.append(record)

    def history(self, limit: int, name: str | None = None) -> list[Record]:
        """Newest first."""
        query = f"SELECT {_RECORD} FROM history WHERE ?1 IS NULL OR name = ?1 ORDER BY id DESC LIMIT ?2"
        rows = self.query(query, [name and os.fsencode(name), limit])
        stored = [_from_row(*row) for row in rows]
        return ([record for record in reversed(list(self._records)) if name in (None, record.name)] + stored)[:limit]

    def notes(self) -> dict[str, Note]:
        rows = self.query(f"SELECT name, {', '.join(Note._fields)} FROM entries")
        return {os.fsdecode(row[0]): Note(*row[1:]) for row in rows}

    def note(self, incident: Incident) -> bool:
        """A later one with the same key replaces it. False for a dry run that has been noted before."""
        if incident.key in self._noted:
            return False
        if len(self._noted) >= HISTORY_ROWS:
            self._noted.clear()
        self._noted.update([incident.key] if incident.dry_run else ())
        self._incidents[incident.key] = incident
        return True

    def incidents(self, limit: int) -> list[Incident]:
        """Newest first."""
        waiting = dict(self._incidents)
        query = "SELECT * FROM incidents ORDER BY time DESC LIMIT ?"
        rows = self.query(query, [limit]) if self.has_all_tables() else []
        stored = [Incident(*row[1:]) for row in rows]
        stored = [each._replace(path=os.fsdecode(each.path), dry_run=bool(each.dry_run)) for each in stored]
        return sorted(({each.key: each for each in stored} | waiting).values(), key=lambda each: -each.time)[:limit]

    def pauses(self) -> list[Incident]:
        """Among the latest incidents, newest first."""
        return [each for each in self.incidents(_LATEST) if each.kind == "pause"]

    def flush_incidents(self) -> None:
        if self._incidents:
            self.flush()

    def flush(self, notes: Mapping[str, Note] = {}) -> None:
        """Write what has been put and recorded, and these notes. An empty note is dropped."""

        def change(db: sqlite3.Connection) -> None:
            db.executemany(f"INSERT INTO history ({_RECORD}) VALUES (?{', ?' * 8})", map(_to_row, records))
            db.execute(f"DELETE FROM history WHERE id <= (SELECT max(id) FROM history) - {HISTORY_ROWS}")
            db.executemany("REPLACE INTO meta VALUES (?, ?)", [(k, json.dumps(v)) for k, v in meta.items()])
            if rows := [(os.fsencode(key), *_stored(each)) for key, each in incidents.items()]:
                db.executemany(f"REPLACE INTO incidents VALUES (?{', ?' * len(Incident._fields)})", rows)
                oldest = f"SELECT key FROM incidents ORDER BY time DESC LIMIT -1 OFFSET {HISTORY_ROWS}"
                db.execute(f"DELETE FROM incidents WHERE key IN ({oldest})")
            for name, note in notes.items():
                db.execute("DELETE FROM entries WHERE name = ?", [os.fsencode(name)])
                if note != Note():
                    db.execute(f"INSERT INTO entries VALUES (?{', ?' * len(note)})", [os.fsencode(name), *note])

        if not (self._records or self._meta or self._incidents or notes):
            return
        with self._lock:
            # Another thread may add more meanwhile.
            records, meta, incidents = list(self._records), dict(self._meta), dict(self._incidents)
            if self.write(change):
                for _ in records:
                    self._records.popleft()
                for key in [key for key, value in meta.items() if self._meta[key] is value]:
                    del self._meta[key]
                for written in [key for key, each in incidents.items() if self._incidents[key] is each]:
                    del self._incidents[written]

    def has_all_tables(self) -> bool:
        """Not while the disk is too full to migrate it."""
        try:
            return self._header() == (VERSION, False)
        except (Error, OSError):
            return False

    def write(self, change: Callable[[sqlite3.Connection], None]) -> bool:
        """In one transaction. If that fails, `problem` says why."""

        def work(db: sqlite3.Connection) -> list[Any]:
            with db:
                db.execute("BEGIN IMMEDIATE")
                change(db)
            return []

        try:
            self._run(work, create=True)
        except Error:
            return False
        return True

    def query(self, statement: str, values: Sequence[object] = ()) -> list[Any]:
        """No rows if the ledger cannot be read; `problem` then says why."""
        try:
            return self._run(lambda db: db.execute(statement, values).fetchall(), create=False)
        except Error:
            return []

    def _run(self, work: Callable[[sqlite3.Connection], list[Any]], create: bool) -> list[Any]:
        with self._lock:
            for attempts_left in (2, 1, 0):
                try:
                    if not (header := self._header()) and not create:
                        return []
                    self._state.ensure()
                    # Somebody else's transaction is waited for once, not at every use.
                    connection = sqlite3.connect(self.path, timeout=0 if self.problem else 2, isolation_level=None)
                    with contextlib.closing(connection) as db:
                        self._prepare(db, bool(header and header[1]), oldest=VERSION if create else 2)
                        rows = work(db)
                except (sqlite3.Error, OSError) as error:
                    if not (attempts_left and self._recover(error)):
                        self.problem = self._unavailable(error)
                        raise self.problem from None
                else:
                    break
            self.problem = None
            return rows

    def _read_format_1(self) -> bool:
        """Where there is no space to migrate, its leases still say which sessions may go to free some."""
        is_closed = not os.path.exists(f"{self.path}-wal")  # then nobody has it open, and none can be made
        uri = f"file:{urllib.parse.quote(os.fsencode(self.path))}?immutable={int(is_closed)}"
        try:
            with contextlib.closing(sqlite3.connect(uri, timeout=0, uri=True)) as db:
                db.execute("PRAGMA locking_mode=EXCLUSIVE")
                if is_format_1 := bool(db.execute("PRAGMA user_version").fetchone()[0] == 1):
                    self._upgrade(db, 1, False)
        except (sqlite3.Error, OSError):
            return False
        return is_format_1

    def _header(self) -> tuple[int, bool] | None:
        """The version, and whether it has a write-ahead log. It is read without SQLite, which might write."""
        try:
            with open_regular(self.path) as file:
                header = file.read(64)
        except (FileNotFoundError, NotADirectoryError):
            return None
        version = int.from_bytes(header[60:]) if header.startswith(b"SQLite format 3\0") else 0
        if version > VERSION:
            message = f"the ledger {shown(self.path)} is from a newer release and is left untouched"
            self.problem = Error("ledger_unavailable", message, "sessions are kept until you upgrade", newer=True)
            raise self.problem
        return (version, header[18:19] == b"\2") if header else None

    def _prepare(self, db: sqlite3.Connection, is_wal: bool, oldest: int) -> None:
        """Format 2 can be read as it is, which matters where there is no space to migrate."""
        if is_wal:
            db.execute("PRAGMA locking_mode=EXCLUSIVE")
        if not self._is_sound and db.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
            damage = sqlite3.DatabaseError("it fails SQLite's check")
            damage.sqlite_errorcode = sqlite3.SQLITE_CORRUPT
            raise damage
        self._is_sound = True
        # The journal stays, so that a commit needs no new inode.
        for pragma in ("page_size=1024", "journal_mode=TRUNCATE", "synchronous=NORMAL", "cache_size=-512"):
            db.execute(f"PRAGMA {pragma}").fetchall()
        if db.execute("PRAGMA user_version").fetchone()[0] >= oldest:
            return
        with db:
            db.execute("BEGIN IMMEDIATE")
            if (version := db.execute("PRAGMA user_version").fetchone()[0]) in (1, 2):
                self._upgrade(db, version, True)
            for table in _SCHEMA:
                db.execute(f"CREATE TABLE IF NOT EXISTS {table}")
            db.execute(f"PRAGMA user_version={VERSION}")
        discard(f"{self.path}-shm")
        self._state.fill_spares()

    def _recover(self, error: sqlite3.Error | OSError) -> bool:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF not in _DAMAGE:
            return bool(self._lack_of_space(error)) and self._state.spend_spares()
        try:
            os.replace(self.path, self.damaged_path)
        except OSError:
            return False
        for suffix in ("-journal", "-wal", "-shm"):
            discard(self.path + suffix)
        message = f"the ledger was damaged ({error}) and is set aside as {shown(self.damaged_path)}"
        self._emit(Topic.LEDGER_DAMAGED, f"{message}; the history is lost, and nothing is removed the sooner for it")
        return True

    def _lack_of_space(self, error: sqlite3.Error | OSError) -> int:
        """ENOSPC or EDQUOT if that is behind the error, which SQLite does not pass on; else 0."""
        if isinstance(error, OSError):
            return error.errno if error.errno in FULL else 0
        is_full = getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_FULL or space_at(self.path).free < MIB
        return refusal_at(self._state.path) or (errno.ENOSPC if is_full else 0)

    def _unavailable(self, error: sqlite3.Error | OSError) -> Error:
        message = f"the ledger {shown(self.path)} cannot be used ({getattr(error, 'strerror', None) or error})"
        hint = "check the disk, that directory's owner and mode, and that no other program has the ledger open"
        return Error("ledger_unavailable", message, hint, errno=self._lack_of_space(error))


def _stored(incident: Incident) -> tuple[object, ...]:
    return incident.kind, incident.time, os.fsencode(incident.path), *incident[3:]


def _to_row(record: Record) -> tuple[object, ...]:
    origin = json.dumps(dataclasses.astuple(record.origin)) if record.origin else None
    words = map(str, record[2:6])  # SQLite is slow to adapt an enum
    return record.time, os.fsencode(record.name), *words, record.bytes, record.idle, origin


def _from_row(time: float, name: bytes, kind: str, action: str, *rest: Any) -> Record:
    reason, actor, size, idle, origin = rest
    return Record(
        time, os.fsdecode(name), kind, Action(action), reason, actor, size, idle, Origin(*json.loads(origin or "[]"))
    )
