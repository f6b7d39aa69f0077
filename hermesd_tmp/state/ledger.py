"""The SQLite ledger: sessions, and a bounded history of removals.

Every method may raise Error("ledger_unavailable"); callers then treat session directories as `unsure`.
Only SQLite's CORRUPT and NOTADB mean damage. On a full disk a healthy ledger gives an I/O error.
"""

import collections
import contextlib
import errno
import json
import os
import sqlite3
import threading
from collections.abc import Callable, Iterable
from enum import StrEnum, auto
from typing import Any, NamedTuple, TypeVar

from hermesd_tmp.errors import Error
from hermesd_tmp.events import Topic
from hermesd_tmp.linux.disk import FULL, refusal_at
from hermesd_tmp.rules.text import shown
from hermesd_tmp.settings.homes import STATE
from hermesd_tmp.settings.resolve import make_private
from hermesd_tmp.state.files import fill_reserve, spend_reserve

VERSION = 1
HISTORY_ROWS = 10_000
_SCHEMA = (
    "CREATE TABLE sessions (key BLOB PRIMARY KEY, name TEXT, seen REAL, until REAL, holders TEXT) WITHOUT ROWID",
    "CREATE TABLE history (id INTEGER PRIMARY KEY, time REAL, name BLOB, kind TEXT, action TEXT, reason TEXT,"
    " actor TEXT, bytes INTEGER, idle REAL)",
    "CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT) WITHOUT ROWID",
)
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_EVENT = "time, name, kind, action, reason, actor, bytes, idle"
_T = TypeVar("_T")


class Session(NamedTuple):
    key: str  # the entry's name, or the real path of a directory outside the cache
    name: str
    seen: float  # when it was last opened, closed or found held
    until: float  # when its ttl ends, or 0
    holders: str  # process identities, space-separated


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


class Ledger:
    def __init__(self, home: str, clock: Callable[[], float], report: Callable[..., None]) -> None:
        self.path = f"{home}/{STATE}/ledger.sqlite"
        self.damaged_path = f"{self.path}.damaged"
        self.problem: Error | None = None
        self._home, self._clock, self._report = home, clock, report
        self._lock = threading.Lock()
        self._db: sqlite3.Connection | None = None
        self._inode = 0
        self._salvaged: dict[str, list[Any]] = {}
        self._unwritten: collections.deque[Record] = collections.deque(maxlen=HISTORY_ROWS)

    def sessions(self) -> dict[str, Session]:
        rows = self._run(lambda db: db.execute("SELECT * FROM sessions").fetchall())
        return {(key := os.fsdecode(row[0])): Session(key, *row[1:]) for row in rows}

    def session(self, key: str) -> Session | None:
        row = self._run(lambda db: db.execute("SELECT * FROM sessions WHERE key = ?", [os.fsencode(key)]).fetchall())
        return Session(key, *row[0][1:]) if row else None

    def add(self, session: Session) -> bool:
        """False if its key is taken."""
        row = (os.fsencode(session.key), *session[1:])
        return (
            self._run(lambda db: db.execute("INSERT OR IGNORE INTO sessions VALUES (?, ?, ?, ?, ?)", row).rowcount) > 0
        )

    def save(self, session: Session) -> None:
        row = (os.fsencode(session.key), *session[1:])
        self._run(lambda db: db.execute("REPLACE INTO sessions VALUES (?, ?, ?, ?, ?)", row))

    def mark_held(self, keys: Iterable[str], now: float) -> None:
        self._write_many("UPDATE sessions SET seen = ? WHERE key = ?", [(now, os.fsencode(key)) for key in keys])

    def forget(self, sessions: Iterable[Session]) -> None:
        """Drop sessions, except those that have been opened again since they were read."""
        rows = [(os.fsencode(each.key), each.seen) for each in sessions]
        self._write_many("DELETE FROM sessions WHERE key = ? AND seen = ?", rows)

    def get(self, key: str) -> Any:
        rows = self._run(lambda db: db.execute("SELECT value FROM meta WHERE key = ?", [key]).fetchall())
        return json.loads(rows[0][0]) if rows else None

    def put(self, key: str, value: object) -> None:
        self._run(lambda db: db.execute("REPLACE INTO meta VALUES (?, ?)", [key, json.dumps(value)]))

    def record(self, event: Record) -> None:
        """Add to the history, in batches. What cannot be written yet waits in memory."""
        self._unwritten.append(event)
        if len(self._unwritten) % 256 == 0:
            self.flush()

    def flush(self) -> None:
        if not self._unwritten:
            return
        rows = [(event.time, os.fsencode(event.name), *event[2:]) for event in self._unwritten]
        trim = f"DELETE FROM history WHERE id <= (SELECT max(id) FROM history) - {HISTORY_ROWS}"
        with contextlib.suppress(Error):
            self._write_many(f"INSERT INTO history ({_EVENT}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows, trim)
            self._unwritten.clear()

    def history(self, limit: int, name: str | None = None) -> list[Record]:
        """Newest first."""
        self.flush()
        events = [event for event in reversed(self._unwritten) if name in (None, event.name)]
        query = f"SELECT {_EVENT} FROM history WHERE ?1 IS NULL OR name = ?1 ORDER BY id DESC LIMIT ?2"
        with contextlib.suppress(Error):
            rows = self._run(lambda db: db.execute(query, [name and os.fsencode(name), limit]).fetchall())
            events += [Record(row[0], os.fsdecode(row[1]), row[2], Action(row[3]), *row[4:]) for row in rows]
        return events[:limit]

    def keep_up(self) -> None:
        """Rebuild a ledger that has been deleted under us."""
        if self._db or self._salvaged:
            with contextlib.suppress(Error):
                self._run(lambda _: None)

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    def _write_many(self, statement: str, rows: list[Any], afterwards: str = "") -> None:
        def work(db: sqlite3.Connection, part: list[Any]) -> None:
            with db:
                db.execute("BEGIN IMMEDIATE")
                db.executemany(statement, part)
                db.execute(afterwards)

        # In slices, so that a session.open never waits long for the connection.
        for start in range(0, len(rows), 512):
            self._run(lambda db: work(db, rows[start : start + 512]))  # noqa: B023 (called at once)

    def _run(self, work: Callable[[sqlite3.Connection], _T]) -> _T:
        with self._lock:
            attempts = 3
            while True:
                try:
                    result = work(self._connection())
                except (sqlite3.Error, OSError) as error:
                    attempts -= 1
                    if not (attempts and self._recover(error)):
                        self.problem = self._unavailable(error)
                        raise self.problem from None
                else:
                    self.problem = None
                    return result

    def _recover(self, error: sqlite3.Error | OSError) -> bool:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code not in _DAMAGE:
            if self._lack_of_room(error):
                return spend_reserve(self._home)
            return not os.path.exists(self.path)  # it was deleted in mid-use
        self._disconnect()
        try:
            os.replace(self.path, self.damaged_path)
        except OSError:
            return False
        for suffix in ("-wal", "-shm"):
            with contextlib.suppress(OSError):
                os.unlink(self.path + suffix)
        message = f"the ledger was damaged ({error}) and is set aside as {shown(self.damaged_path)}"
        self._report(
            Topic.LEDGER_DAMAGED, f"{message}; pins hold, and every session directory counts as active from now"
        )
        return True

    def _lack_of_room(self, error: sqlite3.Error | OSError) -> int:
        """ENOSPC or EDQUOT if that is behind the error, which SQLite does not pass on; else 0."""
        if isinstance(error, OSError):
            return error.errno if error.errno in FULL else 0
        is_full = getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_FULL
        return refusal_at(os.path.dirname(self.path)) or (errno.ENOSPC if is_full else 0)

    def _unavailable(self, error: sqlite3.Error | OSError) -> Error:
        message = f"the ledger {shown(self.path)} cannot be used ({getattr(error, 'strerror', None) or error})"
        hint = "session directories are kept meanwhile; check the disk and that directory's permissions"
        return Error("ledger_unavailable", message, hint, errno=self._lack_of_room(error))

    def _connection(self) -> sqlite3.Connection:
        if self._db is not None:
            try:
                if os.stat(self.path).st_ino == self._inode:
                    return self._db
            except FileNotFoundError:
                pass
            # The file is gone, but the open connection can still read it.
            with contextlib.suppress(sqlite3.Error):
                tables = ("sessions", "history", "meta")
                self._salvaged = {table: self._db.execute(f"SELECT * FROM {table}").fetchall() for table in tables}
            self._disconnect()
        make_private(self._home, os.path.dirname(self.path))
        db = sqlite3.connect(self.path, timeout=2, isolation_level=None, check_same_thread=False)
        try:
            self._prepare(db)
            self._inode = os.stat(self.path).st_ino
        except BaseException:
            db.close()
            raise
        self._db = db
        return db

    def _prepare(self, db: sqlite3.Connection) -> None:
        version = db.execute("PRAGMA user_version").fetchone()[0]
        if version > VERSION:
            message = f"the ledger {shown(self.path)} is from a newer release and is left untouched"
            self.problem = Error("ledger_unavailable", message, "sessions are kept until you upgrade", newer=True)
            raise self.problem
        if db.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
            damage = sqlite3.DatabaseError("it fails SQLite's check")
            damage.sqlite_errorcode = sqlite3.SQLITE_CORRUPT
            raise damage
        # NORMAL in WAL mode survives a crash of the process with nothing lost, at no fsync per commit.
        # A commit writes whole pages, so small ones make session.open quicker.
        for pragma in ("page_size=1024", "journal_mode=WAL", "synchronous=NORMAL", "cache_size=-512"):
            db.execute(f"PRAGMA {pragma}").fetchall()
        if version == VERSION and not self._salvaged:
            return
        with db:
            db.execute("BEGIN IMMEDIATE")
            if not db.execute("PRAGMA user_version").fetchone()[0]:
                for statement in (*_SCHEMA, f"PRAGMA user_version={VERSION}"):
                    db.execute(statement)
            for table, rows in self._salvaged.items():
                for row in rows:
                    db.execute(f"INSERT OR IGNORE INTO {table} VALUES ({', '.join('?' * len(row))})", row)
            db.execute("INSERT OR IGNORE INTO meta VALUES ('born', ?)", [json.dumps(self._clock())])
        self._salvaged = {}
        fill_reserve(self._home)

    def _disconnect(self) -> None:
        if self._db is not None:
            self._db.close()
            self._db = None
