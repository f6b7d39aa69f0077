"""Where entries are renamed to: the trash, and `doomed/`.

A directory goes to doomed/ before it is taken apart, so that in its old place it is whole or gone.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Iterator
from typing import NamedTuple

from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.trash import open_directory, up_to_top
from hermesd_tmp.linux import copying, removal
from hermesd_tmp.linux.disk import FULL, exists, space_at, sync_file_system
from hermesd_tmp.rules.names import SECRET_PREFIX, STAGING_PREFIX
from hermesd_tmp.rules.space import marks
from hermesd_tmp.state.directory import StateDirectory
from hermesd_tmp.survey.entry import Entry


class Aside(NamedTuple):
    directory: int
    name: str


def tidy_trash(path: str) -> None:
    """Remove a directory of the trash if it is empty, and those that led only to it."""
    for directory in up_to_top(path):
        try:
            os.rmdir(directory)
        except OSError as error:
            if error.errno != errno.ENOENT:
                return


class Destination:
    """A directory of one name, in the first of the state's places that a rename can reach."""

    def __init__(
        self, state: StateDirectory, below: str, remove_if_empty: Callable[[str], None] = removal.remove_if_empty
    ) -> None:
        self._remove_if_empty = remove_if_empty
        self._state, self._paths = state, [f"{place}/{below}" for place in state.places]
        self._open: dict[str, int] = {}

    def close(self) -> None:
        while self._open:
            path, fd = self._open.popitem()
            os.close(fd)
            self._remove_if_empty(path)

    def take(self, source: Aside, name: str) -> Aside:
        while True:
            path = self._paths[0]
            try:
                if path not in self._open:
                    self._open[path] = self._state.open(path)
                removal.move(*source, self._open[path], name)
                return Aside(self._open[path], name)
            except OSError as error:
                if len(self._paths) == 1 or (path in self._open and error.errno != errno.EXDEV):
                    raise
                del self._paths[0]


class Staging:
    def __init__(self, home: Home) -> None:
        self._home, self._trash, self._heartbeat = home, home.trash, home.runtime.heartbeat
        self._doomed = Destination(home.state, "doomed")

    def close(self) -> None:
        self._doomed.close()

    def set_aside(self, parent: int, name: str) -> Aside:
        """Take something away from its name in one step."""
        # With its name in it, in case it cannot be deleted and somebody has to look.
        alias = f"{STAGING_PREFIX}{os.fsdecode(os.fsencode(name)[:100])}-{os.urandom(6).hex()}"
        with contextlib.suppress(OSError):
            return self._doomed.take(Aside(parent, name), alias)
        # doomed/ is on another file system, cannot be made on a full one, or has been deleted.
        try:
            removal.move(parent, name, parent, alias)
        except OSError as error:
            if error.errno not in (*FULL, errno.EXDEV):  # overlayfs renames no directory of a lower layer
                raise
            return Aside(parent, name)
        return Aside(parent, alias)

    def copy(self, entry: Entry, batch: str) -> bool:
        """Into a batch of the trash, as far as the disk stays over its mark. False if there was nothing to keep."""
        self._home.state.ensure(insist=True)
        fd = self._home.state.open(batch)
        try:
            for member in entry.members:
                room = (space := space_at(batch)).free - 2 * marks(space, self._home.settings.min_free).bytes
                copying.copy(entry.opened.fd, member, fd, SECRET_PREFIX, room, self._heartbeat)
            sync_file_system(batch)  # before the original goes
            return any(exists(fd, member) for member in entry.members)
        finally:
            os.close(fd)
            tidy_trash(batch)

    def discard(self, path: str) -> list[str]:
        """Delete a file or tree of the trash for good. Returns the failures."""
        directory, name = os.path.split(path)
        try:
            with open_directory(directory) as parent:
                if parent is None:
                    return []
                if not stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode):
                    os.unlink(name, dir_fd=parent)
                    return []
                return removal.remove(*self.set_aside(parent, name), self._heartbeat)
        except FileNotFoundError:
            return []
        except OSError as error:
            return [f"{name}: {error.strerror}"]
        finally:
            tidy_trash(path)

    def empty(self) -> Iterator[tuple[str, list[str]]]:
        """Finish the removals that were interrupted. Gives each path with its failures."""
        for place in self._trash.places():
            with contextlib.suppress(PermissionError), open_directory(f"{place}/doomed") as fd:
                if fd is not None:
                    for name in os.listdir(fd):
                        yield f"{place}/doomed/{name}", removal.remove(fd, name, self._heartbeat)
