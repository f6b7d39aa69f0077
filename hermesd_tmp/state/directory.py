"""The state directory, `<home>/cache/hermesd-tmp`. Any part of it may vanish, so each is made when needed.

But once the directory itself has gone, somebody may be deleting the home. Then only a request or the daemon's repair
brings it back, by `insist`.
"""

import contextlib
import errno
import os
import stat
from typing import BinaryIO

from hermesd_tmp.linux.disk import FULL
from hermesd_tmp.linux.space import space_at
from hermesd_tmp.linux.syscalls import closing_fd
from hermesd_tmp.linux.tree import DIRECTORY
from hermesd_tmp.quantities import KIB, MIB
from hermesd_tmp.settings.homes import STATE, UNSAVED, area_path, profile_root
from hermesd_tmp.settings.resolve import make_private
from hermesd_tmp.state import markers

# Blocks and inodes to give back on a full disk: enough for the ledger's journal, leases, a socket and pins.
_SPARES = [f"reserve-{number}" for number in range(6)]
_SPARE_SIZE = 32 * KIB
_PROFILE_PREFIX, _PLACE_SUFFIX = "profile-", ".tmp"
_OWNER = "profile-inode"


class StateDirectory:
    def __init__(self, home: str, top: "StateDirectory | None" = None) -> None:
        """`top` is the root home's, if this is a profile's."""
        self.home, self.path, self._top = home, f"{home}/{STATE}", top
        self._was_there = False
        # Where trash/ and doomed/ lie, best first. Hermes's backup skips `.cache` and its clones skip `*.tmp`, but
        # the export of a profile takes all that is in it. So a profile's own is only for when it is on another disk.
        self.places = [f"{self.path}/{UNSAVED}/default{_PLACE_SUFFIX}"]
        if top:
            self.places.insert(0, f"{top.path}/{UNSAVED}/{_PROFILE_PREFIX}{os.path.basename(home)}{_PLACE_SUFFIX}")

    @property
    def is_lost(self) -> bool:
        if os.path.isdir(self.path):
            self._was_there = True
            return False
        return self._was_there

    def ensure(self, insist: bool = False) -> None:
        if not os.path.isdir(self.path):
            if not insist and (self._was_there or not os.path.isdir(self.home)):
                raise FileNotFoundError(errno.ENOENT, "it has just been deleted", self.path)
            make_private(self.home, self.path)
            markers.mark(self.path, [markers.GIT])
        self._was_there = True

    def open(self, path: str) -> int:
        """A descriptor for a directory of the state. It is never a symlink, since some of them get emptied."""
        with contextlib.suppress(FileNotFoundError):
            return os.open(path, DIRECTORY)
        owner = self._top if self._top and path.startswith(self.places[0]) else self
        owner.ensure()
        make_private(owner.path, path, with_home=False)
        if owner is not self:
            with contextlib.suppress(OSError), open(f"{self.places[0]}/{_OWNER}", "x") as file:  # it has one
                file.write(str(os.lstat(self.home).st_ino))
        return os.open(path, DIRECTORY)

    def write(self, path: str, data: bytes, is_durable: bool = True) -> None:
        """Put a file in place whole, and on the disk. On a full one, a spare file gives its inode and blocks."""
        fresh = f"{self.path}/new-{os.urandom(4).hex()}{_PLACE_SUFFIX}"
        try:
            try:
                _overwrite(fresh, os.O_CREAT | os.O_EXCL, data, is_durable)
            except OSError as error:
                # They are not freed first, because a writer that keeps trying would get to the space before we do.
                if error.errno not in FULL or not any(self._take_spare(name, fresh) for name in _SPARES):
                    raise
                _overwrite(fresh, 0, data, is_durable)
            os.replace(fresh, path)
        except BaseException:
            discard(fresh)
            raise
        # A new name outlasts a power cut only once the directories that lead to it do.
        while is_durable and path.startswith(f"{self.home}/"):
            sync(path := os.path.dirname(path))

    def orphans(self) -> list[str]:
        """The places of profiles that have been deleted or renamed."""
        try:
            places = os.listdir(f"{self.path}/{UNSAVED}")
            known = {f"{_PROFILE_PREFIX}{name}{_PLACE_SUFFIX}" for name in profile_inodes(self.home)}
        except OSError:
            return []
        return [f"{self.path}/{UNSAVED}/{n}" for n in places if n.startswith(_PROFILE_PREFIX) and n not in known]

    def follow_renames(self) -> None:
        for orphan in (self._top or self).orphans():
            with contextlib.suppress(OSError):  # its trash is not empty yet, or another process is first
                self._take_over(orphan)

    def _take_over(self, orphan: str) -> None:
        """A profile takes what it had outside itself under an earlier name.

        The root home takes in the temp files of a deleted profile, as one entry, and drops its place once empty.
        """
        top = (self._top or self).home
        old = os.path.basename(orphan).removeprefix(_PROFILE_PREFIX).removesuffix(_PLACE_SUFFIX)
        files, heir = profile_root(top, old), None
        with contextlib.suppress(FileNotFoundError):
            heir = profile_named_in(f"{orphan}/{_OWNER}", top)
        if self._top and heir == os.path.basename(self.home):
            if os.path.lexists(files):
                os.rename(files, profile_root(top, heir))
            os.rename(orphan, self.places[0])
        elif not self._top and heir is None:
            if os.path.lexists(files):
                os.rename(files, f"{area_path(top)}/{_PROFILE_PREFIX}{old}-{os.urandom(3).hex()}")
            for name in sorted(os.listdir(orphan), key=_OWNER.__eq__):
                (os.unlink if name == _OWNER else os.rmdir)(f"{orphan}/{name}")
            os.rmdir(orphan)

    def fill_spares(self) -> None:
        try:
            space = space_at(self.home)
            if space.free < MIB or (space.total_inodes and space.free_inodes < 4 * len(_SPARES)):
                return
            for path in (f"{self.path}/{name}" for name in _SPARES if not os.path.lexists(f"{self.path}/{name}")):
                with closing_fd(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)) as fd:
                    os.posix_fallocate(fd, 0, _SPARE_SIZE)
            os.close(self.open(f"{self.path}/pins/terminal"))
        except OSError:  # the next sweep tries again
            return

    def spend_spares(self, error: OSError | None = None) -> bool:
        """Give half of them back, unless `error` has another cause than a full disk. True if a retry may work."""
        if error and error.errno not in FULL:
            return False
        present = [path for name in _SPARES if os.path.lexists(path := f"{self.path}/{name}")]
        for path in present[: len(_SPARES) // 2]:
            discard(path)
        return bool(present)

    def _take_spare(self, name: str, path: str) -> bool:
        try:
            os.replace(f"{self.path}/{name}", path)
        except OSError:
            return False
        return True


def open_regular(path: str) -> BinaryIO:
    """To read. A FIFO in its place would hang."""
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    if not stat.S_ISREG(os.fstat(fd).st_mode):
        os.close(fd)
        raise OSError(errno.EINVAL, "it is not a regular file", path)
    return open(fd, "rb")


def read_or_nothing(path: str) -> bytes:
    """For a file that is as good as empty if it cannot be read."""
    try:
        with open_regular(path) as file:
            return file.read()
    except OSError:
        return b""


def profile_inodes(root: str) -> dict[str, int]:
    """By name. An inode outlasts a rename."""
    if not os.path.lexists(f"{root}/profiles"):
        return {}
    with os.scandir(f"{root}/profiles") as profiles:
        return {each.name: each.inode() for each in profiles}


def profile_named_in(path: str, root: str) -> str | None:
    """The present name of the profile whose inode that file holds."""
    with open_regular(path) as file:
        wanted = file.read()
    return next((name for name, inode in profile_inodes(root).items() if b"%d" % inode == wanted), None)


def discard(path: str) -> None:
    """A file of our own that is no longer needed."""
    with contextlib.suppress(OSError):  # it is not there, or the disk has turned read-only
        os.unlink(path)


def sync(path: str) -> None:
    flags = os.O_RDONLY | os.O_NONBLOCK
    with contextlib.suppress(OSError), closing_fd(os.open(path, flags)) as fd:  # some refuse it for a directory
        os.fsync(fd)


def _overwrite(path: str, flags: int, data: bytes, is_durable: bool) -> None:
    with open(os.open(path, os.O_WRONLY | flags, 0o600), "wb") as file:
        file.write(data)
        file.truncate()
        if is_durable:
            os.fsync(file.fileno())
