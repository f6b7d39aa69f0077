"""Where entries are renamed to: the trash, and `doomed/`.

A directory goes to doomed/ before it is taken apart, so that in its old place it is whole or gone. Where doomed/
cannot be reached, it takes STAGING_PREFIX in place. Every sweep deletes both kinds.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.marks import marks
from hermesd_tmp.cache.trash import Trash, is_batch, readable_in
from hermesd_tmp.linux import copying, removal
from hermesd_tmp.linux.disk import FULL, exists, sync_disk
from hermesd_tmp.linux.space import space_at
from hermesd_tmp.linux.tree import open_if_there
from hermesd_tmp.names import SECRET_PREFIX, STAGING_PREFIX
from hermesd_tmp.prune.entry import Entry


class Location(NamedTuple):
    directory: int
    name: str


def tidy_trash(path: str) -> None:
    """Remove a directory of the trash if it is empty, and those below trash/ that led only to it."""
    while path != (parent := os.path.dirname(path)):
        try:
            os.rmdir(path)
        except OSError as error:
            if error.errno != errno.ENOENT:
                return
        if is_batch(os.path.basename(path)):
            return
        path = parent


class Destination:
    """A directory of one name, in the first of some places that a rename can reach."""

    def __init__(
        self,
        trash: Trash,
        places: Sequence[str],
        below: str,
        remove_if_empty: Callable[[str], None] = removal.remove_if_empty,
    ) -> None:
        self._trash, self._places, self._below, self._remove_if_empty = trash, list(places), below, remove_if_empty
        self._open: dict[str, int] = {}

    def close(self) -> None:
        while self._open:
            path, fd = self._open.popitem()
            os.close(fd)
            self._remove_if_empty(path)

    def take(self, source: Location, name: str) -> Location:
        while True:
            path = f"{self._places[0]}/{self._below}"
            try:
                if path not in self._open:
                    self._open[path] = self._trash.open(self._places[0], self._below)
                removal.move(*source, self._open[path], name)
                return Location(self._open[path], name)
            except OSError as error:
                if len(self._places) == 1 or (path in self._open and error.errno != errno.EXDEV):
                    raise
                del self._places[0]


class Staging:
    def __init__(self, home: Home) -> None:
        self._home, self._trash, self._heartbeat = home, home.store.trash, home.runtime.heartbeat
        self._doomed: dict[str, Destination] = {}

    def close(self) -> None:
        for destination in self._doomed.values():
            destination.close()

    def stage(self, parent: int, name: str, places: Sequence[str]) -> Location:
        """Take something away from its name in one step."""
        # With its name in it, in case it cannot be deleted and somebody has to look.
        alias = f"{STAGING_PREFIX}{os.fsdecode(os.fsencode(name)[:100])}-{os.urandom(6).hex()}"
        doomed = self._doomed.setdefault(places[0], Destination(self._trash, places, "doomed"))
        with contextlib.suppress(OSError):  # doomed/ is on another disk, cannot be made on a full one, or is deleted
            return doomed.take(Location(parent, name), alias)
        try:
            removal.move(parent, name, parent, alias)
        except OSError as error:
            if error.errno not in (*FULL, errno.EXDEV):  # overlayfs renames no directory of a lower layer
                raise
            return Location(parent, name)
        return Location(parent, alias)

    def copy(self, entry: Entry, place: str, below: str) -> bool:
        """Into a batch of the trash, as far as the disk stays over its mark. False if there was nothing to keep."""
        self._home.store.state.ensure(insist=True)
        fd, batch = self._trash.open(place, below), f"{place}/{below}"
        try:
            for member in entry.members:
                allowed = (space := space_at(batch)).free - 2 * marks(space, self._home.settings.min_free).bytes
                copying.copy(entry.opened.fd, member, fd, SECRET_PREFIX, allowed, self._heartbeat)
            sync_disk(batch)  # before the original goes
            return any(exists(fd, member) for member in entry.members)
        finally:
            os.close(fd)
            tidy_trash(batch)

    def discard(self, path: str) -> list[str]:
        """Delete a file or tree of the trash for good. Returns the failures."""
        directory, name = os.path.split(path)
        try:
            with open_if_there(directory) as parent:
                if parent is None:
                    return []
                if not stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode):
                    os.unlink(name, dir_fd=parent)
                    return []
                places = [each for each in self._trash.other_places if path.startswith(f"{each}/")]
                return removal.remove(*self.stage(parent, name, places or self._trash.own_places), self._heartbeat)
        except FileNotFoundError:
            return []
        except OSError as error:
            return [f"{name}: {error.strerror}"]
        finally:
            tidy_trash(path)

    def empty(self) -> Iterator[tuple[str, list[str]]]:
        """Finish the removals that were interrupted. Gives each path with its failures."""
        for place in self._trash.places():
            doomed = f"{place}/doomed"
            if left := readable_in(doomed):
                with open_if_there(doomed) as fd:
                    for name in left:
                        yield f"{doomed}/{name}", [] if fd is None else removal.remove(fd, name, self._heartbeat)
