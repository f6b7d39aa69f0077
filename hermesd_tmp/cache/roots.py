"""A managed directory, with its settings, its trash and its file system. Nothing else builds a path into one."""

import contextlib
import errno
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from hermesd_tmp.cache.folders import OpenFolder
from hermesd_tmp.cache.trash import Trash
from hermesd_tmp.linux import mounts
from hermesd_tmp.linux.reach import Reach
from hermesd_tmp.linux.tree import DIRECTORY
from hermesd_tmp.rules import names
from hermesd_tmp.rules.names import Folder
from hermesd_tmp.settings.live import LiveSettings
from hermesd_tmp.settings.resolve import make_private
from hermesd_tmp.state import markers

_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ETIMEDOUT)  # a symlink is the user's; a hung mount is named


@dataclass(frozen=True, slots=True, eq=False)
class Root:
    path: str
    folders: Sequence[Folder]  # the directory itself comes first
    live: LiveSettings
    trash: Trash
    reach: Reach
    aliases: Sequence[str] = ()

    @property
    def prefix(self) -> str:
        return self.folders[0].prefix

    @property
    def area(self) -> str | None:
        """The word in `manage` that turns it on."""
        return names.ROOTS.get(self.folders[0].root)

    @property
    def real_path(self) -> str:
        parent, name = os.path.split(self.path)
        return os.path.join(os.path.realpath(parent), name)

    @property
    def is_managed(self) -> bool:
        return self.area in self.live.current().settings.manage

    @property
    def mount(self) -> mounts.Mount:
        self.reach.check(self.path)
        return mounts.mount_at(self.path)

    @property
    def file_system(self) -> str:
        return self.mount.device

    def path_of(self, name: str) -> str:
        """Of an entry, or of a folder, given its prefix."""
        return f"{self.path}/{name.removeprefix(self.prefix)}".rstrip("/")

    def create(self) -> None:
        make_private(self.path.rpartition("/cache/")[0], self.path, with_home=False)
        self.mark()

    def mark(self) -> None:
        if self.is_managed and not os.path.islink(self.path):
            markers.mark(self.path)

    def is_remote_mount(self, folder: Folder) -> bool:
        mounts_now = mounts.table()
        if (name := names.RESULTS if folder.is_results else os.path.basename(self.path)) not in mounts_now.remote_names:
            return False
        mount = mounts_now.at.get(f"{self.real_path}/{name}" if folder.is_results else self.real_path)
        return mount is not None and mount.is_remote and not self.reach.is_prompt(mount)

    def open(self, folder: Folder) -> OpenFolder | None:
        try:
            if self.is_remote_mount(self.folders[0]):
                self.reach.check(self.path)
            if folder.is_results and self.is_remote_mount(folder):
                return None  # all that is in it would be kept as a mount
            fd = os.open(self.path, DIRECTORY)
            if folder.is_results:
                top = fd
                try:
                    fd = os.open(names.RESULTS, DIRECTORY, dir_fd=top)
                finally:
                    os.close(top)
        except OSError as error:
            if error.errno in _ABSENT or (folder.is_results and error.errno == errno.EACCES):
                return None
            raise
        return OpenFolder(folder, fd, self.path_of(folder.prefix))


class Spellings:
    """The way from a path to the entry that it lies in. A root has two spellings if a symlink leads to it."""

    def __init__(self, roots: Iterable[Root]) -> None:
        self.roots = {spelling: root for root in roots for spelling in (root.path, root.real_path, *root.aliases)}

    def locate(self, path: str) -> tuple[str, str] | None:
        """For a normalised path: the entry's name, and the path in the form of such a name."""
        for spelling, root in self.roots.items():
            if path.startswith(f"{spelling}/") and (below := path[len(spelling) + 1 :]):
                return root.prefix + names.entry_at(below), root.prefix + below
        return None


@contextlib.contextmanager
def open_folders(roots: Iterable[Root]) -> Iterator[dict[Folder, OpenFolder]]:
    folders: dict[Folder, OpenFolder] = {}
    try:
        for root in roots:
            for folder in root.folders:
                if opened := root.open(folder):
                    folders[folder] = opened
        yield folders
    finally:
        for opened in folders.values():
            os.close(opened.fd)
