"""A managed directory, with its settings, its trash and its disk. Nothing else builds a path into one."""

import contextlib
import errno
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from hermesd_tmp import names
from hermesd_tmp.cache.folders import Folders, OpenFolder, can_divide
from hermesd_tmp.cache.trash import Trash
from hermesd_tmp.linux import mounts
from hermesd_tmp.linux.reach import Reach
from hermesd_tmp.linux.tree import DIRECTORY
from hermesd_tmp.names import Folder, is_within
from hermesd_tmp.settings.live import LiveSettings
from hermesd_tmp.settings.resolve import make_private
from hermesd_tmp.settings.shared_folders import SharedFolders
from hermesd_tmp.state import markers

_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ETIMEDOUT)  # a symlink is the user's; a hung mount is named


@dataclass(frozen=True, slots=True, eq=False)
class Root:
    path: str
    folder: Folder
    live: LiveSettings
    trash: Trash
    reach: Reach
    aliases: Sequence[str] = ()
    place: str = ""  # in a cache_dir: where its own trash lies
    is_there: Callable[[], bool] = lambda: True  # a cache_dir may be unmounted, or have been replaced

    @property
    def prefix(self) -> str:
        return self.folder.prefix

    @property
    def area(self) -> str:
        """The word in `manage` that turns it on."""
        return self.folder.root if self.folder.root in ("scratch", "") else names.TERMINAL.root

    @property
    def places(self) -> list[str]:
        """Where its entries may go on their way out, best first."""
        return [self.place] if self.place else self.trash.own_places

    @property
    def shared(self) -> SharedFolders:
        return self.live.current().settings.shared_folders

    @property
    def real_path(self) -> str:
        if self.place:
            return self.path
        parent, name = os.path.split(self.path)
        return os.path.join(os.path.realpath(parent), name)

    @property
    def is_managed(self) -> bool:
        return self.area in self.live.current().settings.manage

    @property
    def device(self) -> str:
        self.reach.check(self.path)
        return mounts.mount_at(self.path).device

    def path_of(self, name: str) -> str:
        """Of an entry, or of a folder, given its prefix."""
        return f"{self.path}/{name.removeprefix(self.prefix)}".rstrip("/")

    def holds(self, real_path: str) -> bool:
        is_private = self.place and f"{real_path}/".startswith(f"{self.path}/{names.PRIVATE}/")
        return is_within(real_path, self.real_path) and not is_private

    def create(self) -> None:
        make_private(self.path.rpartition("/cache/")[0], self.path, with_home=False)
        self.mark()

    def mark(self) -> None:
        if self.is_managed and self.is_there() and not os.path.islink(self.path):
            markers.mark(self.path)

    def is_remote_mount(self, folder: Folder) -> bool:
        """Whether the root, or a folder in it, is a mount point that must be asked before it is touched."""
        mounts_now = mounts.table()
        if os.path.basename(self.path_of(folder.prefix)) not in mounts_now.remote_names:
            return False
        mount = mounts_now.at.get(f"{self.real_path}/{folder.below}".rstrip("/"))
        return mount is not None and mount.is_remote and not self.reach.is_prompt(mount)

    def open(self, shared: SharedFolders | None = None) -> OpenFolder | None:
        """With the shared folders of the settings, unless others are given. A directory of the user's has none."""
        shared = (shared or self.shared) if self.folder.root else None
        try:
            if not self.is_there():
                return None
            if self.is_remote_mount(self.folder):
                self.reach.check(self.path)
            real_path = self.real_path
            fd = os.open(self.path, DIRECTORY)
        except OSError as error:
            if error.errno in _ABSENT:
                return None
            raise
        if not self.folder.root and os.readlink(f"/proc/self/fd/{fd}") != self.path:  # a symlink has come into its way
            os.close(fd)
            return None
        return OpenFolder(self.folder, fd, self.path, real_path, shared)


class Spellings:
    """The way from a path to the entry that it lies in. A root has two spellings if a symlink leads to it."""

    def __init__(self, roots: Iterable[Root]) -> None:
        self.roots = {spelling: root for root in roots for spelling in (root.path, root.real_path, *root.aliases)}
        self._shared: SharedFolders | None = None
        self._is_folder: dict[str, bool] = {}

    def forget(self) -> None:
        """What has been seen on disk."""
        self._is_folder.clear()

    def spell(self, path: str) -> tuple[Root, str] | None:
        """For a normalised path: its root, and the path in the form of an entry's name."""
        for spelling, root in self.roots.items():
            below = path[len(spelling) + 1 :] if path.startswith(f"{spelling}/") else ""
            if below and not (root.place and below.partition("/")[0] == names.PRIVATE):
                return root, root.prefix + below
        return None

    def locate(self, path: str) -> tuple[str, str] | None:
        """For a normalised path: what `name_at` says, and the path in the form of such a name."""
        return (self.name_at(*found), found[1]) if (found := self.spell(path)) else None

    def name_at(self, root: Root, path: str) -> str:
        """The entry that a path in the form of a name lies in, or else the folder that it is."""
        name = root.prefix
        for part in path.removeprefix(root.prefix).split("/"):
            if not self._divides(root, name + part):
                return name + names.stem_of(part)
            name += f"{part}/"
        return name[:-1]

    def is_folder(self, name: str) -> bool:
        """Of a name that `name_at` has given."""
        return self._is_folder.get(name, False)

    def _divides(self, root: Root, name: str) -> bool:
        if name not in self._is_folder:
            self._shared, below = self._shared or root.shared, name.removeprefix(root.prefix)
            if not (root.folder.root and self._shared.reach(below)):
                return False
            self._is_folder[name] = True  # if the root does not answer, the name has to do
            if root.reach.can_touch(root.path):
                self._is_folder[name] = can_divide(f"{os.path.realpath(root.path)}/{below}", below == names.RESULTS)
        return self._is_folder[name]


def ways_to(path: str, reach: Reach) -> list[str]:
    """An absolute path as it is written, and with its symlinks resolved: but for the last, and then all."""
    parent, last = os.path.split(path := os.path.normpath(path))
    ways = [path]
    if reach.can_touch(parent):
        ways.append(os.path.join(os.path.realpath(parent), last))
        if reach.can_touch(path):
            ways.append(os.path.realpath(path))
    return ways


@contextlib.contextmanager
def open_folders(roots: Iterable[Root], shared: SharedFolders | None = None) -> Iterator[Folders]:
    with contextlib.ExitStack() as stack:
        opened = (root.open(shared) for root in roots)
        yield Folders([stack.enter_context(contextlib.closing(each)) for each in opened if each])
