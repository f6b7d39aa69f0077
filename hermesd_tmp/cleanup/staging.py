"""`doomed/`: where a directory goes before it is taken apart, so that in its old place it is whole or gone."""

import contextlib
import os
import stat
from typing import NamedTuple

from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.trash import open_directory
from hermesd_tmp.linux import removal
from hermesd_tmp.linux.disk import FULL
from hermesd_tmp.rules.names import STAGING_PREFIX
from hermesd_tmp.settings.homes import STATE
from hermesd_tmp.state.files import open_state


class Aside(NamedTuple):
    directory: int
    name: str


class Staging:
    def __init__(self, home: Home) -> None:
        self._home, self._heartbeat = home.path, home.runtime.heartbeat
        self._fd: int | None = None

    def close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)

    def set_aside(self, parent: int, name: str) -> Aside:
        """Take something away from its name in one step."""
        alias = STAGING_PREFIX + os.urandom(6).hex()
        with contextlib.suppress(OSError):
            if self._fd is None:
                self._fd = open_state(self._home, "doomed")
            removal.move(parent, name, self._fd, alias)
            return Aside(self._fd, alias)
        # doomed/ is on another file system, cannot be made on a full one, or has been deleted.
        try:
            removal.move(parent, name, parent, alias)
        except OSError as error:
            if error.errno not in FULL:
                raise
            return Aside(parent, name)
        return Aside(parent, alias)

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

    def empty(self) -> list[str]:
        """Finish the removals that were interrupted."""
        with open_directory(f"{self._home}/{STATE}/doomed") as fd:
            if fd is None:
                return []
            return [failure for name in os.listdir(fd) for failure in removal.remove(fd, name, self._heartbeat)]
