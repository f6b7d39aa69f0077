"""Walking a directory tree: without recursion, relative to descriptors, and never through a symlink.

A walk holds three descriptors at most, at any depth. It climbs back through `..` and checks that it has
arrived where it came from, so a directory that is moved away mid-walk ends the walk instead of leading it astray.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Iterable, Iterator, MutableMapping
from dataclasses import dataclass

from hermesd_tmp.linux.inodes import InodeMap
from hermesd_tmp.linux.mounts import remote_among
from hermesd_tmp.linux.syscalls import closing_fd

DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
HEARTBEAT_EVERY = 512  # files
_COUNT = 14  # bits for a number of names
_MOST, _MOST_BLOCKS = (1 << _COUNT) - 1, (1 << 64 - 2 * _COUNT) - 1
_SUBVOLUME = 256  # the inode number of every btrfs subvolume

# A path as a chain, (parent, name), so that going down a level costs the same at any depth.
Trail = tuple["Trail | None", str]
Visitor = Callable[[int, dict[str, os.stat_result]], object]  # gets a directory, and some of its children


def open_directory(parent: int | None, name: str) -> int:
    try:
        return os.open(name, DIRECTORY | os.O_NOATIME, dir_fd=parent)
    except PermissionError as error:
        if error.errno != errno.EPERM:  # O_NOATIME is only for the owner
            raise
        return os.open(name, DIRECTORY, dir_fd=parent)


@contextlib.contextmanager
def open_if_there(path: str) -> Iterator[int | None]:
    """A directory. None if it is absent, or is a symlink."""
    try:
        fd = os.open(path, DIRECTORY)
    except (FileNotFoundError, NotADirectoryError):
        yield None
        return
    with closing_fd(fd):
        yield fd


def list_at(path: str) -> dict[str, bool]:
    """Whether each child of a directory is one too. One that is absent, or is a symlink, has none. Its atime stays."""
    try:
        with closing_fd(open_directory(None, path)) as fd, os.scandir(fd) as listing:
            return {child.name: child.is_dir(follow_symlinks=False) for child in listing}
    except (FileNotFoundError, NotADirectoryError):
        return {}


def names_in(trail: Trail | None) -> list[str]:
    names = []
    while trail:
        trail, name = trail
        names.append(name)
    return names[::-1]


def spell(trail: Trail | None) -> str:
    """A trail as a path for a message. The middle of a very deep one is left out."""
    parts = names_in(trail)
    return "/".join(parts if len(parts) <= 12 else [*parts[:5], "...", *parts[-5:]])


def walk(
    parent: int,
    name: str,
    enter: Callable[[int, Trail], int | None],
    visit: Callable[[int, Trail], list[str]],
    leave: Callable[[int, Trail], None] | None = None,
) -> None:
    """Depth first. `enter` opens a directory or skips it, `visit` names the subdirectories to go on with,
    and `leave` gets the parent's descriptor once they are done. A callback ends the walk by raising.
    """
    above: list[tuple[os.stat_result, Trail | None, list[str]]] = []
    trail: Trail | None = None
    pending = [name]
    here = parent
    try:
        while pending or above:
            if pending:
                below = (trail, pending.pop())
                child = enter(here, below)
                if child is None:
                    continue
                try:
                    subdirectories = visit(child, below)
                    if subdirectories:
                        above.append((os.fstat(here), trail, pending))
                        here, child, trail, pending = child, here, below, subdirectories
                finally:
                    if child != parent:
                        os.close(child)
                if subdirectories:
                    continue
            else:
                assert trail is not None
                below = trail
                expected, trail, pending = above.pop()
                here, child = os.open("..", DIRECTORY, dir_fd=here) if above else parent, here
                os.close(child)
                if not os.path.samestat(os.fstat(here), expected):
                    raise OSError(errno.ESTALE, "a directory was moved while it was being read")
            if leave:
                leave(here, below)
    finally:
        if here != parent:
            os.close(here)


@dataclass(slots=True)
class Size:
    """Allocated bytes and inodes. Files with several names are kept apart, so that each counts once."""

    own_bytes: int = 0
    own_inodes: int = 0
    linked_bytes: int = 0
    links: InodeMap | None = None  # to three fields: its blocks, the names that it has, and those that were seen
    has_subvolume: bool = False  # of btrfs; what is in it is not counted

    def add(self, stats: Iterable[os.stat_result]) -> None:
        for found in stats:
            if found.st_nlink > 1 and not stat.S_ISDIR(found.st_mode):
                self._add_link(found)
            else:
                self.own_bytes += found.st_blocks * 512
                self.own_inodes += 1

    @property
    def bytes(self) -> int:
        return self.own_bytes + self.linked_bytes

    @property
    def inodes(self) -> int:
        return self.own_inodes + len(self.links) if self.links else self.own_inodes

    def linked(self) -> Iterator[tuple[int, int]]:
        """Inode and bytes of each file with several names."""
        return ((inode, (value >> 2 * _COUNT) * 512) for inode, value in (self.links.pairs() if self.links else ()))

    def freed(self, names_left: MutableMapping[int, int]) -> int:
        """The bytes that removing all this frees. `names_left` carries hard links from one removal to the next."""
        freed = self.own_bytes
        for inode, value in self.links.pairs() if self.links else ():
            if (left := names_left.pop(inode, value >> _COUNT & _MOST) - (value & _MOST)) > 0:
                names_left[inode] = left
            else:
                freed += (value >> 2 * _COUNT) * 512
        return freed

    def _add_link(self, found: os.stat_result) -> None:
        links = self.links = self.links or InodeMap()
        blocks, before = min(found.st_blocks, _MOST_BLOCKS), len(links)
        value = links.add(found.st_ino, (blocks << _COUNT | min(found.st_nlink, _MOST - 1)) << _COUNT | 1, 1)
        if len(links) > before:
            self.linked_bytes += blocks * 512
        elif value & _MOST == _MOST:
            links.add(found.st_ino, 0, -1)


def children(directory: int, heartbeat: Callable[[], None]) -> Iterator[dict[str, os.stat_result]]:
    """Name and lstat of each child that is still there, in batches that grow: the first few often decide.

    Remote mount points are left out. The mount table says where they are.
    """
    names, start, count = os.listdir(directory), 0, 4
    if remote := remote_among(directory, names):
        names = [name for name in names if name not in remote]
    heartbeat()
    while start < len(names):
        batch = {}
        for name in names[start : start + count]:
            try:
                batch[name] = os.lstat(name, dir_fd=directory)
            except FileNotFoundError:
                continue
        yield batch
        heartbeat()
        start, count = start + count, min(4 * count, HEARTBEAT_EVERY)


def fingerprint_of(stats: Iterable[os.stat_result]) -> int:
    """Summed over a tree, this changes when anything in it is written, added or replaced."""
    return sum([found.st_mtime_ns + found.st_size + found.st_ino for found in stats])


def stats_below(parent: int, name: str, each: Visitor, heartbeat: Callable[[], None]) -> None:
    """Pass on the lstat of everything below a directory, except inside closed directories and on other disks."""
    device = os.fstat(parent).st_dev

    def enter(directory: int, trail: Trail) -> int | None:
        if not os.access(trail[1], os.R_OK | os.X_OK, dir_fd=directory):
            return None
        return open_directory(directory, trail[1])

    def visit(directory: int, _: Trail) -> list[str]:
        subdirectories = []
        for batch in children(directory, heartbeat):
            each(directory, batch)
            subdirectories += [key for key, s in batch.items() if stat.S_ISDIR(s.st_mode) and s.st_dev == device]
        return subdirectories

    walk(parent, name, enter, visit)


def stats_of(parent: int, name: str, each: Visitor, heartbeat: Callable[[], None]) -> os.stat_result:
    """The same for a file or a tree with its top, as far as it can be read. Returns the lstat of the top."""
    each(parent, {name: (top := os.lstat(name, dir_fd=parent))})
    if stat.S_ISDIR(top.st_mode) and top.st_dev == os.fstat(parent).st_dev:
        with contextlib.suppress(OSError):  # it changed under the walk; what was counted stands
            stats_below(parent, name, each, heartbeat)
    return top


def stats_at(path: str, each: Visitor, heartbeat: Callable[[], None]) -> None:
    """The same by a path, which may be a mount point. Raises OSError unless it is read to its end."""
    each(-1, {path: (top := os.lstat(path))})
    if stat.S_ISDIR(top.st_mode):
        with closing_fd(open_directory(None, path)) as fd:
            stats_below(fd, ".", each, heartbeat)


def is_subvolume(found: os.stat_result, parent: os.stat_result) -> bool:
    return found.st_ino == _SUBVOLUME and found.st_dev != parent.st_dev and stat.S_ISDIR(found.st_mode)


def measure(parent: int, name: str, size: Size, heartbeat: Callable[[], None]) -> os.stat_result:
    """Add what can be read of a file or tree to `size`, and return its own stat."""

    def add(_: int, batch: dict[str, os.stat_result]) -> None:
        size.add(stats := batch.values())
        size.has_subvolume |= any(is_subvolume(each, os.fstat(parent)) for each in stats if each.st_ino == _SUBVOLUME)

    return stats_of(parent, name, add, heartbeat)


def size_at(path: str, heartbeat: Callable[[], None] = lambda: None) -> Size:
    """Of what can be read of a file or tree. Without any inodes, it is not there."""
    size = Size()
    with contextlib.suppress(OSError):  # it changed under the walk; what was counted stands
        stats_at(path, lambda _, batch: size.add(batch.values()), heartbeat)
    return size
