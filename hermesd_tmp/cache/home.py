"""One Hermes home or profile: its settings, its roots and its state."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from hermesd_tmp.cache.inventory import Inventory
from hermesd_tmp.cache.roots import Root, Spellings
from hermesd_tmp.cache.runtime import Runtime
from hermesd_tmp.cache.trash import Trash
from hermesd_tmp.errors import Error
from hermesd_tmp.events import Event, Topic
from hermesd_tmp.linux import locks, process
from hermesd_tmp.rules import names
from hermesd_tmp.rules.policy import Settings
from hermesd_tmp.rules.text import escape
from hermesd_tmp.settings.homes import area_path
from hermesd_tmp.settings.live import LiveSettings
from hermesd_tmp.settings.resolve import Candidate
from hermesd_tmp.state.ledger import Ledger
from hermesd_tmp.state.pins import Pins

Env = Mapping[str, str] | None
_CLEANUP_PATIENCE, _ENTRY_PATIENCE = 120.0, 2.0


class Home:
    def __init__(self, path: str, runtime: Runtime, record_locations: Callable[[Env], None]) -> None:
        self.path, self.real_path = path, os.path.realpath(path)
        self.runtime = runtime
        self.record_locations = record_locations  # those of every profile, since one may point into another's cache
        self.live = LiveSettings(path, runtime.clock)
        self.ledger = Ledger(path, runtime.clock, self.emit)
        self.pins = Pins(path)
        self.trash = Trash(path, runtime.heartbeat)
        self.roots = {
            area: Root(area_path(path, area), [f for f in names.FOLDERS if f.area == area], self.live, self.trash)
            for area in names.AREAS
        }
        self.cache = self.roots["terminal"]
        self.inventory = Inventory(self.managed_roots, runtime, self.emit)
        self.last_sweep: dict[str, Any] | None = None
        self.chosen: tuple[str, ...] = ()  # locations of the user's that have been handed out, oldest first
        self._escaped = escape(path)
        self._has_cleanup_lock = False
        self._boot_time = float("inf")

    @property
    def settings(self) -> Settings:
        """The last good ones. Enough to look, not to remove."""
        return self.live.current().settings

    def emit(self, topic: Topic, message: str = "", /, **fields: object) -> None:
        self.runtime.emit(Event(topic, message, fields | {"home": self._escaped}))

    def managed_roots(self) -> list[Root]:
        return [self.roots[area] for area in self.settings.manage]

    def root_of(self, name: str) -> Root:
        return self.roots[names.split(name)[0].area]

    def root_of_session(self, key: str) -> Root:
        """A session in a directory of the user's gets a root of its own, in which its name is its key."""
        if not key.startswith("/") and not os.path.islink(self.root_of(key).path):
            return self.root_of(key)
        path = os.path.realpath(os.path.dirname(key if key.startswith("/") else self.path_of(key)))
        return Root(path, [names.Folder("", "", key[: key.rfind("/") + 1])], self.live, self.trash)

    def path_of(self, name: str) -> str:
        return self.root_of(name).path_of(name)

    def entries_at(self, path: str) -> list[str]:
        """The entries that an absolute path lies in: as it is written, then with its symlinks resolved."""
        parent, last = os.path.split(path := os.path.normpath(path))
        ways = (path, os.path.join(os.path.realpath(parent), last), os.path.realpath(path))
        return list({found[0]: None for found in map(Spellings(self.roots.values()).locate, ways) if found})

    def claim(self, named: Iterable[Candidate]) -> None:
        """Record the entries that these choices of the user's point into."""
        for each in named:
            if each.source == "config" or not self.is_session(each.path):
                for name in self.entries_at(each.path):
                    self.pins.claim(name)

    def session_key(self, path: str) -> str:
        """How the ledger knows a session directory: by entry name in a root, by real path elsewhere."""
        parent, _, stem = path.rpartition("/")
        if parent == self.cache.path:
            return stem
        real = os.path.join(os.path.realpath(parent or "/"), stem)
        found = Spellings(self.roots.values()).locate(real)
        return found[0] if found and found[0] == found[1] else real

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

        Only one thread of a process asks for it, and that one may nest it.
        """
        if self._has_cleanup_lock:
            yield
            return
        with locks.holding(os.path.dirname(self.cache.path), _CLEANUP_PATIENCE, self.runtime.heartbeat):
            self._has_cleanup_lock = True
            try:
                yield
            finally:
                self._has_cleanup_lock = False

    def entry_lock(self) -> contextlib.AbstractContextManager[None]:
        """Removal's last check and its act stand behind this lock, as does taking a lease or a pin.

        So a lease or pin that has been acknowledged is never too late.
        """
        return locks.holding(self.cache.path, _ENTRY_PATIENCE)

    def close(self) -> None:
        self.ledger.close()
        self.pins.close()
