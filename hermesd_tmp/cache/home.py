"""Everything that is kept about one Hermes home."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from typing import Any

from hermesd_tmp.cache.inventory import Inventory
from hermesd_tmp.cache.roots import entries_at
from hermesd_tmp.cache.runtime import Runtime
from hermesd_tmp.errors import Error
from hermesd_tmp.linux import locks, process
from hermesd_tmp.linux.usage import Usage
from hermesd_tmp.rules import names
from hermesd_tmp.rules.policy import Settings
from hermesd_tmp.rules.text import escape, shown
from hermesd_tmp.settings.live import LiveSettings
from hermesd_tmp.settings.resolve import Candidate, candidates
from hermesd_tmp.state.ledger import Ledger
from hermesd_tmp.state.pins import Pins

_CLEANUP_LOCK_PATIENCE = 120.0


class Store:
    def __init__(self, home: str, host: Runtime) -> None:
        self.home = home
        self.real_home = os.path.realpath(home)
        self.host = host
        self.live = LiveSettings(home, host.clock)
        self.ledger = Ledger(home, host.clock, self.report)
        self.pins = Pins(home)
        self.inventory = Inventory(home, host, self.publish)
        self.last_sweep: dict[str, Any] | None = None
        self.chosen: dict[str, None] = {}  # locations of the user's that have been handed out, oldest first
        self.recent_view: tuple[object, Usage] | None = None  # spares a run of session deletions a scan each
        self._escaped_home = escape(home)
        self._has_cleanup_lock = False
        self._boot_time = float("inf")

    def report(self, event: str, message: str, **fields: object) -> None:
        self.host.report(event, message, hermes_home=self._escaped_home, **fields)

    def publish(self, event: str, **fields: object) -> None:
        self.host.publish(event, home=self._escaped_home, **fields)

    def settings(self) -> Settings:
        """The last good settings, with the user's own locations recorded. Enough to look, not to remove."""
        current = self.live.current()
        self.claim(candidates(current, os.environ))
        return current.settings

    def settings_for_removal(self) -> Settings:
        if problem := self.live.current().problem:
            raise problem
        return self.settings()

    def claim(self, named: Iterable[Candidate]) -> None:
        """Record the entries that a lasting choice of the user's points into."""
        for each in named:
            if each.lasting and not each.flaw and (each.source == "config" or not self.is_session(each.path)):
                for name in entries_at(self.home, each.path):
                    self.pins.claim(name)

    def session_key(self, path: str) -> str:
        """How the ledger knows a session directory: by entry name in the cache, by real path elsewhere."""
        parent, _, stem = path.rpartition("/")
        if parent == f"{self.home}/cache/terminal":
            return stem
        parent = os.path.realpath(parent or "/")
        for folder in names.FOLDERS:
            if parent == f"{os.path.realpath(f'{self.home}/cache')}/{folder.path}":
                return folder.prefix + stem
        return os.path.join(parent, stem)

    def is_session(self, path: str) -> bool:
        if not names.is_session(os.path.basename(path)):
            return False
        key = self.session_key(path)
        try:
            return not key.startswith("/") or self.ledger.session(key) is not None
        except Error:
            return False

    def boot_time(self) -> float:
        """The earliest wall time that this boot has appeared to have.

        A clock that steps forward makes every process look younger, and a running job's pid look reused.
        """
        seen = process.boot_time()
        if seen < self._boot_time - 1:
            self._boot_time = seen
            with contextlib.suppress(Error):
                stored = self.ledger.get("boot")
                if stored and stored[0] == process.boot_id() and stored[1] < seen + 1:
                    self._boot_time = min(stored[1], seen)
                else:
                    self.ledger.put("boot", [process.boot_id(), seen])
        return self._boot_time

    @contextlib.contextmanager
    def cleanup_lock(self) -> Iterator[None]:
        """One process at a time surveys or changes a cache: two surveys would take each other's probes for use.

        Only one thread of a process asks for turns, and it may nest them.
        """
        fd = None
        if not self._has_cleanup_lock:
            with contextlib.suppress(FileNotFoundError):
                fd = os.open(f"{self.home}/cache", os.O_RDONLY | os.O_DIRECTORY)
        if fd is None:
            yield
            return
        try:
            if not locks.lock(fd, _CLEANUP_LOCK_PATIENCE, self.host.heartbeat):
                raise Error("busy", f"another process is sweeping {shown(self.home)}/cache", "try again later")
            self._has_cleanup_lock = True
            yield
        finally:
            self._has_cleanup_lock = False
            os.close(fd)

    def close(self) -> None:
        self.ledger.close()
        self.pins.close()
