"""One Hermes home or profile: its settings, its roots and its state."""

import collections
import contextlib
import functools
import os
import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from hermesd_tmp.cache.cache_dirs import PROFILE, TOP, CacheDir, CacheDirs
from hermesd_tmp.cache.inventory import Inventory
from hermesd_tmp.cache.roots import Root, Spellings, ways_to
from hermesd_tmp.cache.runtime import Runtime
from hermesd_tmp.cache.trash import Trash
from hermesd_tmp.errors import Error
from hermesd_tmp.events import Event, Topic
from hermesd_tmp.linux import locks, mounts, process
from hermesd_tmp.linux.locks import Lock
from hermesd_tmp.linux.reach import Reach
from hermesd_tmp.linux.waiting import may_wait
from hermesd_tmp.rules import names
from hermesd_tmp.rules.policy import Settings
from hermesd_tmp.rules.problems import Problem
from hermesd_tmp.rules.text import escape, shown
from hermesd_tmp.settings.homes import area_path, profile_root
from hermesd_tmp.settings.live import LiveSettings
from hermesd_tmp.settings.resolve import Candidate
from hermesd_tmp.state import migrations
from hermesd_tmp.state.activity import CommandLog, Uses
from hermesd_tmp.state.directory import StateDirectory
from hermesd_tmp.state.jobs import JobFile
from hermesd_tmp.state.leases import Leases
from hermesd_tmp.state.ledger import Ledger
from hermesd_tmp.state.pins import Pins

Env = Mapping[str, str] | None
CLEANUP_PATIENCE, _ENTRY_PATIENCE = 20.0, 2.0
_RECENT = 256
_SYNC_DELAY = 0.5  # leases that are taken within this time share one fsync


class Home:
    def __init__(
        self, path: str, top: "Home | None", runtime: Runtime, reach: Reach, record_locations: Callable[[Env], None]
    ) -> None:
        """`top` is the root home, if this is a profile."""
        self.path, self.real_path = path, os.path.realpath(path)
        self.runtime, self.reach = runtime, reach
        self.record_locations = record_locations  # those of every profile, since one may point into another's cache
        self.live = LiveSettings(path, runtime.clock, reach.check)
        state = StateDirectory(path, top.state if top else None)
        self.state: StateDirectory = state
        self.ledger: Ledger = Ledger(state, self.emit, self._upgrade)
        self.jobs = JobFile(state)
        self.leases: Leases = Leases(state, runtime.clock, self.ledger.check)
        self.pins = Pins(state)
        self.uses, self.commands = Uses(state), CommandLog(state)
        self.trash = Trash(state, runtime)
        paths = {area: area_path(path, area) for area in names.AREAS}
        if top:
            paths[names.PROFILE_ROOT] = profile_root(top.path, os.path.basename(path))
        self.roots = {key: self._root(key, each) for key, each in paths.items()}  # replaced, never changed
        self.top: Home = top or self
        self.default = self.cache = self.roots["terminal"]  # `cache` is the one that is handed out
        self.cache_dirs: CacheDirs = top.cache_dirs if top else CacheDirs(state, reach)
        self.tenant = PROFILE + os.path.basename(path) if top else TOP
        self.cache_dir_trouble: Problem | None = None
        self._in_cache_dirs: dict[CacheDir, Root] = {}
        self.inventory = Inventory(self.managed_roots, runtime, self.emit)
        self.last_sweep: dict[str, Any] | None = None
        self.chosen: tuple[str, ...] = ()  # locations of the user's that have been handed out, oldest first
        self.guest_of: str | None = None  # the home whose cache this one has by a symlink
        self.remote = reach.remote_under(self.default.path)  # the device that might hang under it
        self.recent: collections.deque[str] = collections.deque(maxlen=_RECENT)  # names from the watcher, newest last
        self.plugin_trouble: Problem | None = None  # what the plugin last could not do
        self.said: set[str] = set()  # of why it left TMPDIR alone
        self._escaped = escape(path)
        self._cleaning_thread: int | None = None
        self._is_migrated = False
        self._marked: Root | None = None
        self._sync_timer: threading.Timer | None = None
        self._boot_time = float("inf")

    @property
    def settings(self) -> Settings:
        """The last good ones. Enough to look, not to remove."""
        return self.live.current().settings

    @property
    def hermes_prunes(self) -> bool:
        """Whether a Hermes with pruners of its own runs here. Those make a scratch directory at every start."""
        return any("scratch" in _listing(os.path.dirname(home.default.path)) for home in (self, self.top))

    def emit(self, topic: Topic, message: str = "", /, **fields: object) -> None:
        self.runtime.emit(Event(topic, message, fields | {"home": self._escaped}))

    def managed_roots(self) -> list[Root]:
        return [root for root in self.roots.values() if root.is_managed]

    def recent_paths(self) -> list[str]:
        """Where to look first for what is growing. From any thread."""
        tops = {root: root.real_path for root in self.roots.values()}
        located = ((self.root_of(name), name) for name in dict.fromkeys(list(self.recent)[::-1]))
        return [f"{tops[root]}/{name.removeprefix(root.prefix)}" for root, name in located if root in tops]

    def is_swept(self, name: str) -> bool:
        """Whether a sweep sees that entry, if it is there. It sees none on a disk that is not mounted."""
        root = self.roots.get(names.split(name)[0].root)
        return root is not None and root.is_managed

    def follow_cache_dir(self, may_create: bool = False) -> None:
        """Bring `cache` and `roots` in line with the setting, and with the directories that are there."""
        settings, flaw = (now := self.live.current()).settings, now.problem
        wanted, known, may_create = settings.cache_dir, self.cache_dirs.load(), may_create and not flaw
        if not (wanted or known or self.cache_dir_trouble or self._in_cache_dirs):
            return
        current, trouble = None, None
        try:
            if wanted and wanted != self.default.path:
                current = self.cache_dirs.open(wanted, self.tenant, may_create)
                if may_create and not self.state.is_lost:
                    self.state.ensure()
        except Error as error:
            message = f'hermesd_tmp.cache_dir "{shown(wanted)}" is skipped: {error.message}'
            trouble = Problem("cache_dir", message, error.hint) if error.name != "not_found" else None
        there = [each for each in self.cache_dirs.known if each == current or self.cache_dirs.has(each, self.tenant)]
        roots = {each: self._in_cache_dirs.get(each) or self._root_in(each) for each in there}
        own = {key: root for key, root in self.roots.items() if not root.place}
        self._in_cache_dirs, self.roots = roots, own | {each.key: root for each, root in roots.items()}
        self.trash.other_places = [root.place for root in roots.values()]
        self.cache = roots.get(current, self.default) if current else self.default
        if trouble and trouble != self.cache_dir_trouble:
            self.emit(Topic.LOCATION_WARNING, str(trouble))
        self.cache_dir_trouble = trouble

    def former_caches(self) -> list[tuple[CacheDir, Root]]:
        return [(each, root) for each, root in self._in_cache_dirs.items() if root is not self.cache]

    def root_of(self, name: str) -> Root:
        return self.roots.get(names.split(name)[0].root, self.default)

    def root_of_session(self, key: str, spelt: str) -> Root:
        """A session in a directory of the user's gets a root of its own, in which its name is its key."""
        if not key.startswith("/") and not os.path.islink(self.root_of(key).path) and self.name_at(key) == key:
            return self.root_of(key)
        path = os.path.realpath(os.path.dirname(key if key.startswith("/") else self.path_of(key)))
        folder = names.Folder("", key[: key.rfind("/") + 1])
        return Root(path, folder, self.live, self.trash, self.reach, [os.path.dirname(spelt)])

    def command(self, name: str) -> str:
        """The start of a command that acts on this home, whichever profile is active."""
        if not os.path.isdir(f"{self.top.path}/profiles"):
            return f"hermesd-tmp {name}"
        return f"hermesd-tmp {name} --profile {'default' if self is self.top else os.path.basename(self.path)}"

    def path_of(self, name: str) -> str:
        return self.root_of(name).path_of(name)

    def name_at(self, path: str) -> str:
        """The entry that a path in the form of a name lies in, or else the shared folder that it is."""
        return Spellings([]).name_at(self.root_of(path), path)

    def entries_at(self, path: str) -> list[str]:
        """The entries that an absolute path lies in, or the shared folders that it is."""
        return list(dict.fromkeys(map(self.name_at, self.paths_at(path))))

    def paths_at(self, path: str) -> list[str]:
        """An absolute path in the form of a name: as it is written, then with its symlinks resolved."""
        ways = ways_to(path, self.reach)
        return list({found[1]: None for found in map(Spellings(self.roots.values()).spell, ways) if found})

    def claim(self, named: Iterable[Candidate]) -> None:
        """Record the entries that these choices of the user's point into. A former cache_dir becomes theirs whole."""
        for each in named:
            for directory, root in self.former_caches():
                if self.tenant == TOP and self.reach.resolve(each.path) == root.path:
                    self.cache_dirs.disown(directory)
                    self.follow_cache_dir()
            if each.source == "config" or not self.is_session(each.path):
                for name in self.entries_at(each.path):
                    self.pins.claim(name)

    def session_key(self, path: str) -> str:
        """How the leases know a session directory: by entry name in a root, by real path elsewhere.

        A session keeps its key when `shared_folders` changes.
        """
        parent, _, stem = path.rpartition("/")
        if parent == (cache := self.cache).path:
            return cache.prefix + stem
        self.reach.check(parent)
        real = os.path.join(os.path.realpath(parent or "/"), stem)
        found = Spellings(self.roots.values()).locate(real)
        if found and names.split(found[1])[0].below:
            with contextlib.suppress(OSError, Error):
                if known := next(filter(self.leases.get, (found[1], real)), None):
                    return known
        return found[0] if found and found[0] == found[1] else real

    def is_session(self, path: str) -> bool:
        if not names.is_session(os.path.basename(path)):
            return False
        try:
            return not (key := self.session_key(path)).startswith("/") or self.leases.get(key) is not None
        except (OSError, Error):
            return False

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

    def migrate(self) -> None:
        """Bring the state to this release's format, unless that has been done. What fails is tried again."""
        if not self._is_migrated:
            may_wait()
            with contextlib.suppress(OSError, Error):
                self.ledger.check()
                if not self.ledger.is_current:
                    return
                self.state.follow_renames()
                for directory in self.cache_dirs.load():
                    self.cache_dirs.follow_profiles(directory)
                migrations.move_files(self.state, self.pins)
                self._is_migrated = True

    def mark(self) -> None:
        """Once, when the cache is first handed out. Each sweep does it again."""
        if self._marked is not self.cache:
            self._marked = self.cache
            self.cache.mark()

    def tidy(self) -> None:
        self._is_migrated = False
        self.migrate()
        self.live.remember()
        self.state.fill_reserve()
        for root in self.roots.values():
            with contextlib.suppress(OSError):
                self.reach.check(root.path)
                root.mark()

    def look_for_hung_mounts(self) -> None:
        """Nothing touches a remote mount in an entry, so only asking shows that it hangs."""
        for root in self.managed_roots():
            for _, mount in mounts.table().within(root.real_path):
                if mount.is_remote and not self.reach.is_prompt(mount):
                    self.reach.answers(mount)

    def sync_soon(self) -> None:
        """Put the leases on the disk: in a daemon within a moment, else now."""
        if not self.runtime.is_daemon:
            self._sync()
        elif self._sync_timer is None:
            self._sync_timer = timer = threading.Timer(_SYNC_DELAY, self._sync)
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
        patience = 0.02 if self.runtime.is_daemon else patience  # the worker does other work meanwhile
        with locks.holding(self.path, Lock.CLEANUP, patience, self.runtime.heartbeat):
            self._cleaning_thread = threading.get_ident()
            try:
                yield
            finally:
                self._cleaning_thread = None

    def entry_lock(self) -> contextlib.AbstractContextManager[None]:
        """Removal's last check and its act stand behind this lock, as does taking a lease or a pin.

        So a lease or pin that has been acknowledged is never too late.
        """
        return locks.holding(self.path, Lock.ENTRIES, _ENTRY_PATIENCE)

    def close(self) -> None:
        self._sync()
        self.pins.close()

    def _upgrade(self, db: sqlite3.Connection, version: int, write: bool) -> None:
        if version == 1:
            migrations.move_leases(db, self.leases, self.runtime.clock(), write)
        else:
            migrations.move_paused(db, self.jobs)

    def _root(self, key: str, path: str, **more: Any) -> Root:
        return Root(path, names.root_folder(key) or names.TERMINAL, self.live, self.trash, self.reach, **more)

    def _root_in(self, directory: CacheDir) -> Root:
        is_there = functools.partial(self.cache_dirs.has, directory, self.tenant)
        path, place = directory.cache_of(self.tenant), directory.place_of(self.tenant)
        return self._root(directory.key, path, place=place, is_there=is_there)

    def _sync(self) -> None:
        self._sync_timer = None
        self.leases.sync(*(root.path for key, root in self.roots.items() if key != "scratch"))


def _listing(directory: str) -> list[str]:
    try:
        return os.listdir(directory)
    except OSError:
        return []
