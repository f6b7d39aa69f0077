"""The directories that `cache_dir` names, or has named. Such a directory is the root home's cache, and holds:

    .hermesd-tmp/mark              JSON: its `id`, and the Hermes `home` that it belongs to
    .hermesd-tmp/default/          the root home's trash; only with this is the top of the directory pruned
    .hermesd-tmp/profile-<name>/   a profile's trash, and its cache in `tmp`

The file `cache-dirs` in the root home's state lists them, so that one which is no longer named is still swept.
"""

import contextlib
import json
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hermesd_tmp import names
from hermesd_tmp.errors import Error
from hermesd_tmp.events import Problem
from hermesd_tmp.linux import locks, mounts
from hermesd_tmp.linux.disk import FULL, birth_time
from hermesd_tmp.linux.reach import Reach
from hermesd_tmp.linux.space import space_at
from hermesd_tmp.linux.waiting import may_wait
from hermesd_tmp.names import is_within
from hermesd_tmp.settings.homes import area_path
from hermesd_tmp.settings.resolve import unusable
from hermesd_tmp.state import markers
from hermesd_tmp.state.directory import (
    StateDirectory,
    open_regular,
    profile_inodes,
    profile_named_in,
    read_or_nothing,
    sync,
)
from hermesd_tmp.text import shown

TOP, PROFILE = "default", "profile-"
_LIST, _MARK = "cache-dirs", f"{names.PRIVATE}/mark"
_LEFT = "left-"
_PATIENCE = 5.0


class CacheDir(NamedTuple):
    key: str  # of the roots in it
    path: str  # the real one
    mount: str  # the point of the mount that it lay on
    inode: int
    born: float | None

    def place_of(self, tenant: str) -> str:
        return f"{self.path}/{names.PRIVATE}/{tenant}"

    def cache_of(self, tenant: str) -> str:
        return self.path if tenant == TOP else f"{self.place_of(tenant)}/tmp"


def listed(state: StateDirectory) -> list[CacheDir]:
    try:
        rows = [CacheDir(*row) for row in json.loads(read_or_nothing(f"{state.path}/{_LIST}"))]
        return [row for row in rows if names.is_cache_dir(row.key) and os.path.isabs(row.path)]
    except (ValueError, TypeError):
        return []


class CacheDirs:
    """Of a root home and its profiles. A tenant is the name of one of these in a directory."""

    def __init__(self, state: StateDirectory, reach: Reach) -> None:
        self.known: list[CacheDir] = []  # replaced, never changed
        self._state, self._reach, self._home = state, reach, os.path.realpath(state.home)
        self._seen = 0, 0

    def load(self) -> list[CacheDir]:
        """While the list is missing, the last one holds."""
        try:
            found = os.stat(f"{self._state.path}/{_LIST}")
        except OSError:
            return self.known
        if (seen := (found.st_ino, found.st_mtime_ns)) != self._seen:
            self.known, self._seen = listed(self._state), seen
        return self.known

    def has(self, directory: CacheDir, tenant: str) -> bool:
        """Whether that tenant's cache is there now, and is ours to prune."""
        return (
            self._is_ours(directory)
            and os.path.isdir(directory.place_of(tenant))
            and not os.path.islink(directory.path)
        )

    def open(self, path: str, tenant: str, may_create: bool) -> CacheDir:
        """Raises Error, with nothing touched, if it cannot be used."""
        try:
            self._reach.check(path)
            real = os.path.realpath(path)
            known = next((each for each in self.load() if each.path == real), None)
            is_ready = known and self.has(known, tenant) and not unusable(known.cache_of(tenant))
            if known and is_ready and (not may_create or os.path.exists(f"{self._state.path}/{_LIST}")):
                return known
            with self._changing():
                known = next((each for each in self.load() if each.path == real), None)
                key = self._vet(real, known, tenant)
                if not (may_create or (key and os.path.isdir(f"{real}/{names.PRIVATE}/{tenant}"))):
                    raise Error("not_found", "it has not been made yet")
                return self._take(real, key, tenant)
        except OSError as error:
            if error.errno in FULL and not space_at(self._home).free:
                raise _refusal("the Hermes home has no room for a record of it", "free a little space there") from None
            raise _refusal(f"it cannot be used ({error.strerror})", "check its owner, mode and mount") from None

    def is_empty(self, directory: CacheDir, tenant: str) -> bool:
        return not _foreign(directory.cache_of(tenant), (*names.MARKERS, *names.NOT_IN_CACHE_DIR))

    def remains(self) -> list[Problem]:
        """What nobody ages any more."""
        found: list[Problem] = []
        for each in self.known:
            with contextlib.suppress(OSError):  # its disk is away
                found += self._remains_in(each)
        return found

    def _remains_in(self, each: CacheDir) -> Iterator[Problem]:
        self._reach.check(each.path)
        if (copy := self._last_with(each.key)) != each and _mark_in(each.path):
            message = f"{shown(each.path)} is no longer pruned, as its copy {shown(copy.path)} has taken over"
            yield Problem("cache_dir", message, "delete it once you know that the copy is whole")
        for name in os.listdir(f"{each.path}/{names.PRIVATE}"):
            if name.startswith(_LEFT):
                message = f"{shown(each.path)} is yours now, and its old trash is in {shown(each.place_of(name))}"
                yield Problem("cache_dir", message, "take what you want, and delete that")

    def leave(self, directory: CacheDir, tenant: str) -> None:
        """Give up a tenant's place. The directory itself stays. Raises OSError while the place has a trash."""
        place, cache = directory.place_of(tenant), directory.cache_of(tenant)
        with self._changing():
            if self.is_empty(directory, tenant):
                _remove_empty_trash(place)
                markers.unmark(cache)
                if tenant != TOP:
                    with contextlib.suppress(FileNotFoundError):
                        os.rmdir(cache)
                    os.unlink(f"{place}/inode")
                self._give_up(directory, place)

    def disown(self, directory: CacheDir) -> None:
        """Never prune its top again, as the user has chosen it for themselves. What is in its trash stays."""
        with self._changing():
            markers.unmark(directory.path)
            os.rename(directory.place_of(TOP), left := directory.place_of(_LEFT + os.urandom(3).hex()))
            with contextlib.suppress(OSError):  # its trash is not empty
                self._give_up(directory, left)

    def follow_profiles(self, directory: CacheDir) -> None:
        """A renamed profile keeps its place. That of a deleted one becomes one entry of the root home's."""
        if not self._is_ours(directory):
            return
        present = [PROFILE + name for name in profile_inodes(self._state.home)]
        for tenant in os.listdir(f"{directory.path}/{names.PRIVATE}"):
            if tenant.startswith(PROFILE) and tenant not in present:
                place = directory.place_of(tenant)
                if heir := profile_named_in(f"{place}/inode", self._state.home):
                    os.rename(place, directory.place_of(PROFILE + heir))
                else:
                    os.rename(place, f"{self.open(directory.path, TOP, True).path}/{tenant}-{os.urandom(3).hex()}")

    def _is_ours(self, directory: CacheDir) -> bool:
        """It answers, it has this home's mark, and no copy of it has taken over."""
        try:
            self._reach.check(directory.path)
            mark = _mark_in(directory.path)
        except OSError:
            return False
        return mark == (directory.key, self._home) and self._last_with(directory.key) == directory

    def _last_with(self, key: str) -> CacheDir:
        return next((each for each in reversed(self.known) if each.key == key), CacheDir(key, "", "", 0, None))

    def _changing(self) -> contextlib.AbstractContextManager[None]:
        may_wait()
        return locks.holding(self._state.home, locks.Lock.CACHE_DIRS, _PATIENCE)

    def _give_up(self, directory: CacheDir, place: str) -> None:
        """And with the last place, the directory."""
        _remove_empty_trash(place)
        os.rmdir(place)
        if os.listdir(private := f"{directory.path}/{names.PRIVATE}") == ["mark"]:
            self._save(each for each in self.load() if each != directory)
            os.unlink(f"{directory.path}/{_MARK}")
            os.rmdir(private)

    def _vet(self, real: str, known: CacheDir | None, tenant: str) -> str | None:
        """The key that it has had, if any."""
        in_use = (each.path for each in self.known if each.path != real and self.has(each, TOP))
        for other in (os.path.dirname(area_path(self._home)), f"{self._home}/profiles", *in_use):
            if is_within(real, other):
                raise _refusal(f"it lies inside {shown(other)}", "name a directory on the disk that you want to use")
        is_there = os.path.lexists(real)
        if known and known.mount not in mounts.table().at and (not is_there or real == known.mount):
            raise _refusal(f"its disk is not mounted at {shown(known.mount)}", "mount it")
        if not is_there:
            if os.path.isdir(parent := os.path.dirname(real)) and os.statvfs(parent).f_flag & os.ST_RDONLY:
                raise _refusal(f"{shown(parent)} is read-only", "under a system unit, name it in ReadWritePaths=")
            if flaw := unusable(parent):
                raise _refusal(f"it cannot be made in {shown(parent)}, as {flaw[0]}", "mount its disk, or make it")
            return known.key if known else None
        if flaw := unusable(real):
            raise _refusal(*flaw)
        if (found := os.stat(real)).st_uid != os.geteuid():
            raise _refusal("it belongs to another user", "name a new directory inside it")
        key, home = _mark_in(real) or (None, None)
        has_moved_here = home and not os.path.exists(home) and any(each.key == key for each in self.known)
        if home not in (None, self._home) and not has_moved_here:
            raise _refusal(f"it is the cache of {shown(str(home))}", "give each Hermes home its own")
        # `find -delete` in a temp directory takes the mark too.
        is_same = known and not key and known.born and (known.inode, known.born) == (found.st_ino, birth_time(real))
        has_place = key and (tenant != TOP or os.path.isdir(f"{real}/{names.PRIVATE}/{TOP}"))
        if not (has_place or is_same):
            inner = None if key else _foreign(f"{real}/{names.PRIVATE}", ["mark.new"])
            if name := _foreign(real, names.NOT_IN_CACHE_DIR) or inner:
                cause = f"it has somebody's files in it, such as {shown(name)}"
                raise _refusal(cause, "name an empty or a new directory")
        return key or (known.key if known else None)

    def _take(self, real: str, key: str | None, tenant: str) -> CacheDir:
        key = key or names.CACHE_DIR + names.session_stem(os.urandom(4))[2:]
        for path in (real, f"{real}/{names.PRIVATE}"):
            with contextlib.suppress(FileExistsError):
                os.mkdir(path, 0o700)
        if _mark_in(real) != (key, self._home):
            with contextlib.suppress(OSError):  # some file systems have no modes
                os.chmod(real, 0o700)
            with open(fresh := f"{real}/{_MARK}.new", "w") as file:
                json.dump({"id": key, "home": self._home}, file)
            sync(fresh)
            os.replace(fresh, f"{real}/{_MARK}")
        directory = CacheDir(key, real, mounts.mount_at(real).point, os.stat(real).st_ino, birth_time(real))
        self._state.ensure(insist=True)
        self._save([*(each for each in self.load() if each.path != real), directory])
        for path in (directory.place_of(tenant), directory.cache_of(tenant)):
            with contextlib.suppress(FileExistsError):
                os.mkdir(path, 0o700)
        if tenant != TOP:
            with open(f"{directory.place_of(tenant)}/inode", "w") as file:
                file.write(str(os.lstat(f"{self._state.home}/profiles/{tenant.removeprefix(PROFILE)}").st_ino))
        for path in (directory.place_of(tenant), f"{real}/{names.PRIVATE}", real):
            sync(path)
        return directory

    def _save(self, directories: Iterable[CacheDir]) -> None:
        self._state.write(f"{self._state.path}/{_LIST}", json.dumps(list(directories)).encode())
        self.load()


def _mark_in(path: str) -> tuple[str, str] | None:
    try:
        with open_regular(f"{path}/{_MARK}") as file:
            mark = json.load(file)
        return (mark["id"], str(mark["home"])) if names.is_cache_dir(mark["id"]) else None
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        return None


def _foreign(path: str, ours: Iterable[str]) -> str | None:
    with contextlib.suppress(FileNotFoundError), os.scandir(path) as children:
        return next((child.name for child in children if child.name not in ours), None)
    return None


def _remove_empty_trash(place: str) -> None:
    for part in ("trash", "doomed"):
        with contextlib.suppress(FileNotFoundError):
            os.rmdir(f"{place}/{part}")


def _refusal(cause: str, fix: str) -> Error:
    return Error("not_managed", cause, fix)
