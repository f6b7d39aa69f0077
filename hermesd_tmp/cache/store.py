"""What a home stores, and the locks on it."""

import contextlib
import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator

from hermesd_tmp.cache.cache_dirs import CacheDirs
from hermesd_tmp.cache.runtime import Runtime
from hermesd_tmp.cache.trash import Trash
from hermesd_tmp.errors import Error
from hermesd_tmp.linux import locks, process
from hermesd_tmp.linux.locks import Lock
from hermesd_tmp.linux.reach import Reach
from hermesd_tmp.linux.waiting import may_wait
from hermesd_tmp.state import migrations
from hermesd_tmp.state.activity import CommandLog, Uses
from hermesd_tmp.state.directory import StateDirectory
from hermesd_tmp.state.jobs import JobFile
from hermesd_tmp.state.leases import Leases
from hermesd_tmp.state.ledger import Ledger
from hermesd_tmp.state.measurements import Measurements
from hermesd_tmp.state.pins import Pins

CLEANUP_PATIENCE, _ENTRY_PATIENCE = 20.0, 2.0
_SYNC_DELAY = 0.5  # leases that are taken within this time share one fsync


class Store:
    def __init__(
        self, home: str, top: "Store | None", runtime: Runtime, reach: Reach, emit: Callable[..., None]
    ) -> None:
        """`top` is the root home's, if this is a profile's."""
        self.state: StateDirectory = StateDirectory(home, top.state if top else None)
        self.ledger: Ledger = Ledger(self.state, emit, self._upgrade)
        self.measurements = Measurements(self.ledger)
        self.jobs = JobFile(self.state)
        self.leases: Leases = Leases(self.state, runtime.clock, self.ledger.check)
        self.pins = Pins(self.state)
        self.uses, self.commands = Uses(self.state), CommandLog(self.state)
        self.trash = Trash(self.state, runtime)
        self.cache_dirs: CacheDirs = top.cache_dirs if top else CacheDirs(self.state, reach)
        self._home, self._runtime = home, runtime
        self._cleaning_thread: int | None = None
        self._is_migrated = False
        self._sync_timer: threading.Timer | None = None
        self._boot_time = float("inf")

    def boot_time(self) -> float:
        """The earliest wall time that this boot has appeared to have.

        A clock that steps forward makes every process look younger, and a running job's pid look reused.
        """
        seen = process.boot_time()
        if seen < self._boot_time - 1:
            self._boot_time = seen
            stored = self.ledger.get("boot")
            if stored and stored[0] == process.boot_id() and stored[1] < seen + 1:
                self._boot_time = min(stored[1], seen)
            else:
                self.ledger.put("boot", [process.boot_id(), seen])
        return self._boot_time

    def migrate(self, again: bool = False) -> None:
        """Bring the state to this release's format, unless that has been done. What fails is tried again."""
        if self._is_migrated and not again:
            return
        self._is_migrated = False
        may_wait()
        with contextlib.suppress(OSError, Error):  # `status` says what is wrong with the ledger
            self.ledger.check()
        if self.ledger.is_current:
            self.state.follow_renames()
            for directory in self.cache_dirs.load():
                with contextlib.suppress(OSError, Error):  # another process is first, or its disk has just gone
                    self.cache_dirs.follow_profiles(directory)
            migrations.move_files(self.state, self.pins)
            self._is_migrated = True

    def sync_soon(self, parents: Callable[[], Iterable[str]]) -> None:
        """Put the leases and the directories that sessions lie in on the disk: in a daemon soon, else now."""
        if not self._runtime.is_daemon:
            self._sync(parents)
        elif self._sync_timer is None:
            self._sync_timer = timer = threading.Timer(_SYNC_DELAY, self._sync, [parents])
            timer.daemon = True
            timer.start()

    @contextlib.contextmanager
    def cleanup_lock(self, patience: float = CLEANUP_PATIENCE) -> Iterator[None]:
        """One process at a time surveys or changes a cache: two surveys would take each other's probes for use.

        The thread that has it may nest it.
        """
        if self._cleaning_thread == threading.get_ident():
            yield
            return
        patience = 0.02 if self._runtime.is_daemon else patience  # the worker does other work meanwhile
        with locks.holding(self._home, Lock.CLEANUP, patience, self._runtime.heartbeat):
            self._cleaning_thread = threading.get_ident()
            try:
                yield
            finally:
                self._cleaning_thread = None

    def entry_lock(self) -> contextlib.AbstractContextManager[None]:
        """Removal's last check and its act stand behind this lock, as does taking a lease or a pin.

        So a lease or pin that has been acknowledged is never too late.
        """
        return locks.holding(self._home, Lock.ENTRIES, _ENTRY_PATIENCE)

    def close(self, parents: Callable[[], Iterable[str]]) -> None:
        self._sync(parents)
        self.measurements.flush()
        self.pins.close()

    def _upgrade(self, db: sqlite3.Connection, version: int, write: bool) -> None:
        if version == 1:
            migrations.move_leases(db, self.leases, self._runtime.clock(), write)
        else:
            migrations.move_paused(db, self.jobs)

    def _sync(self, parents: Callable[[], Iterable[str]]) -> None:
        self._sync_timer = None
        self.leases.sync(*parents())
