"""The managed directories of one home, and the way between a path and the name of an entry in them."""

import errno
import functools
import os
from collections.abc import Callable, Iterable
from typing import Any

from hermesd_tmp import names
from hermesd_tmp.cache.cache_dirs import PROFILE, TOP, CacheDir
from hermesd_tmp.cache.roots import Root, Spellings, ways_to
from hermesd_tmp.cache.store import Store
from hermesd_tmp.errors import Error
from hermesd_tmp.events import Problem, Topic
from hermesd_tmp.linux import mounts
from hermesd_tmp.linux.disk import file_time
from hermesd_tmp.linux.reach import Reach
from hermesd_tmp.settings.homes import area_path, profile_root
from hermesd_tmp.settings.live import LiveSettings
from hermesd_tmp.settings.resolve import Candidate
from hermesd_tmp.text import shown

_STILL = 10.0  # seconds
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG)


class Caches:
    def __init__(
        self, home: str, top: str | None, store: Store, live: LiveSettings, reach: Reach, emit: Callable[..., None]
    ) -> None:
        """`top` is the root home, if this is a profile."""
        self._store, self._live, self._reach, self._emit = store, live, reach, emit
        paths = {area: area_path(home, area) for area in names.AREAS}
        if top:
            paths[names.PROFILE_ROOT] = profile_root(top, os.path.basename(home))
        self.roots = {key: self._root(key, each) for key, each in paths.items()}  # replaced, never changed
        self.default = self.current = self.roots["terminal"]  # `current` is the one that is handed out
        self.tenant = PROFILE + os.path.basename(home) if top else TOP
        self.trouble: Problem | None = None  # with the cache_dir
        self._in_cache_dirs: dict[CacheDir, Root] = {}
        self._marked: set[Root] = set()

    def managed(self) -> list[Root]:
        return [root for root in self.roots.values() if root.is_managed]

    def is_swept(self, name: str) -> bool:
        """Whether a sweep sees that entry, if it is there. It sees none on a disk that is not mounted."""
        root = self.roots.get(names.split(name)[0].root)
        return root is not None and root.is_managed

    def follow_cache_dir(self, may_create: bool = False) -> None:
        """Bring `current` and `roots` in line with the setting, and with the directories that are there."""
        config, cache_dirs = self._live.current(), self._store.cache_dirs
        wanted, known, may_create = config.settings.cache_dir, cache_dirs.load(), may_create and not config.problem
        if not (wanted or known or self.trouble or self._in_cache_dirs):
            return
        current, trouble = None, None
        try:
            if wanted and wanted != self.default.path:
                current = cache_dirs.open(wanted, self.tenant, may_create)
                if may_create and not self._store.state.is_lost:
                    self._store.state.ensure()
        except Error as error:
            message = f'hermesd_tmp.cache_dir "{shown(wanted)}" is skipped: {error.message}'
            trouble = Problem("cache_dir", message, error.hint) if error.name != "not_found" else None
        there = [each for each in cache_dirs.known if each == current or cache_dirs.has(each, self.tenant)]
        roots = {each: self._in_cache_dirs.get(each) or self._root_in(each) for each in there}
        own = {key: root for key, root in self.roots.items() if not root.place}
        self._in_cache_dirs, self.roots = roots, own | {each.key: root for each, root in roots.items()}
        self._store.trash.other_places = [root.place for root in roots.values()]
        self.current = roots.get(current, self.default) if current else self.default
        if trouble and trouble != self.trouble:
            self._emit(Topic.LOCATION_WARNING, str(trouble))
        self.trouble = trouble

    def former(self) -> list[tuple[CacheDir, Root]]:
        return [(each, root) for each, root in self._in_cache_dirs.items() if root is not self.current]

    def root_of(self, name: str) -> Root:
        if not (folder := names.split(name)[0]).root:
            return Root(folder.prefix[:-1] or "/", folder, self._live, self._store.trash, self._reach)
        return self.roots.get(folder.root, self.default)

    def root_of_session(self, key: str, spelt: str) -> Root:
        """A session in a directory of the user's gets a root of its own, in which its name is its key."""
        if not key.startswith("/") and not os.path.islink(self.root_of(key).path) and self.name_at(key) == key:
            return self.root_of(key)
        path = os.path.realpath(os.path.dirname(key if key.startswith("/") else self.path_of(key)))
        folder = names.Folder("", key[: key.rfind("/") + 1])
        return Root(path, folder, self._live, self._store.trash, self._reach, [os.path.dirname(spelt)])

    def path_of(self, name: str) -> str:
        return self.root_of(name).path_of(name)

    def members_of(self, name: str) -> dict[str, os.stat_result | None]:
        """The paths that an entry has now, each with its lstat. That is None where it fails, or could hang."""
        directory, stem = os.path.split(self.path_of(name))
        table, found = mounts.table(), dict[str, os.stat_result | None]()
        for member in names.possible_members(stem):
            is_remote = member in table.remote_names and f"{os.path.realpath(directory)}/{member}" in table.at
            try:
                found[f"{directory}/{member}"] = None if is_remote else os.lstat(f"{directory}/{member}")
            except OSError as error:
                if error.errno not in _ABSENT:
                    found[f"{directory}/{member}"] = None
        return found

    def name_at(self, path: str) -> str:
        """The entry that a path in the form of a name lies in, or else the shared folder that it is."""
        return Spellings([]).name_at(self.root_of(path), path)

    def entries_at(self, path: str) -> list[str]:
        """The entries that an absolute path lies in, or the shared folders that it is."""
        return list(dict.fromkeys(map(self.name_at, self.paths_at(path))))

    def paths_at(self, path: str) -> list[str]:
        """An absolute path in the form of a name: as it is written, then with its symlinks resolved."""
        ways = ways_to(path, self._reach)
        return list({found[1]: None for found in map(Spellings(self.roots.values()).spell, ways) if found})

    def claim(self, named: Iterable[Candidate]) -> None:
        """Record the entries that these choices of the user's point into. A former cache_dir becomes theirs whole."""
        for each in named:
            for directory, root in self.former():
                if self.tenant == TOP and self._reach.resolve(each.path) == root.path:
                    self._store.cache_dirs.disown(directory)
                    self.follow_cache_dir()
            if each.source == "config" or not self.is_session(each.path):
                for name in self.entries_at(each.path):
                    self._store.pins.claim(name)

    def session_key(self, path: str) -> str:
        """How the leases know a session directory: by entry name in a root, by real path elsewhere.

        A session keeps its key when `shared_folders` changes.
        """
        parent, _, stem = path.rpartition("/")
        if parent == (cache := self.current).path:
            return cache.prefix + stem
        self._reach.check(parent)
        real = os.path.join(os.path.realpath(parent or "/"), stem)
        found = Spellings(self.roots.values()).locate(real)
        if found and names.split(found[1])[0].below:
            for key in filter(self._has_lease, (found[1], real)):
                return key
        return found[0] if found and found[0] == found[1] else real

    def is_session(self, path: str) -> bool:
        if not names.is_session(os.path.basename(path)):
            return False
        try:
            return not (key := self.session_key(path)).startswith("/") or self._has_lease(key)
        except OSError:
            return False

    def _has_lease(self, key: str) -> bool:
        try:
            return self._store.leases.get(key) is not None
        except (OSError, Error):
            return False

    def mark(self) -> None:
        """Once, when the cache is first handed out."""
        if self.current not in self._marked:
            self._marked.add(self.current)
            self.current.mark()

    def mend_markers(self, root: Root) -> None:
        """Not in a directory that has just changed: `rm -r` fails if a file that it has deleted comes back."""
        self._reach.check(root.path)
        if file_time() - os.lstat(root.path).st_ctime > _STILL or root not in self._marked:
            self._marked.add(root)
            root.mark()

    def probe_mounts(self) -> None:
        """Nothing touches a remote mount in an entry, so only asking shows that it hangs."""
        for root in self.managed():
            for _, mount in mounts.table().within(root.real_path):
                if mount.is_remote and not self._reach.is_prompt(mount):
                    self._reach.answers(mount)

    def session_parents(self) -> list[str]:
        return [root.path for key, root in self.roots.items() if key != "scratch"]

    def _root(self, key: str, path: str, **more: Any) -> Root:
        return Root(path, names.root_folder(key) or names.TERMINAL, self._live, self._store.trash, self._reach, **more)

    def _root_in(self, directory: CacheDir) -> Root:
        is_there = functools.partial(self._store.cache_dirs.has, directory, self.tenant)
        path, place = directory.cache_of(self.tenant), directory.place_of(self.tenant)
        return self._root(directory.key, path, place=place, is_there=is_there)
