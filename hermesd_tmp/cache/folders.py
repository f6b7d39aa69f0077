"""An open directory whose children are entries: a root, or a directory of a shared folder above its entries.

A shared folder may have thousands of directories, so only the last few that were used keep a descriptor. The others
are opened again when asked for theirs: step by step from the root, and only if they are still the same directory.
"""

import collections
import errno
import os
import re
import stat
from collections.abc import Iterator
from typing import NamedTuple

from hermesd_tmp import names
from hermesd_tmp.linux import mounts, tree
from hermesd_tmp.names import Folder
from hermesd_tmp.settings.shared_folders import MAX_DEPTH, SharedFolders

_MOST_OPEN = 4 * MAX_DEPTH  # for one root; work on one entry touches the folders above it, and no others
_NO_FOLDER = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EACCES)
_SPECIAL = "|".join(
    [
        *map(re.escape, (names.PRUNE_STAMP, *names.MARKERS, *names.NOT_IN_CACHE_DIR)),
        f"{re.escape(names.STAGING_PREFIX)}(?s:.*)",
    ]
)


class Listing(NamedTuple):
    entries: dict[str, int]  # stem to member mask
    leftovers: list[str]  # of interrupted removals
    folders: list[str]


def can_divide(real_path: str, is_results: bool = False) -> bool:
    """Whether what lies there, above the depth of the entries, is a folder. If it cannot be told, it is an entry.

    These are entries too: files and symlinks; mounts; a directory that could not be emptied piece by piece; and a git
    checkout, whose parts are no use alone. What is not there may yet be a folder.
    """
    points = mounts.table().at
    if mount := points.get(real_path):
        return is_results and (mount.is_remote or os.path.isdir(real_path))
    try:
        found = os.lstat(real_path)
        if is_results or not stat.S_ISDIR(found.st_mode):
            return stat.S_ISDIR(found.st_mode)
        is_ours = found.st_mode & 0o700 == 0o700 and os.geteuid() in (0, found.st_uid)
        if not is_ours or found.st_dev != os.stat(os.path.dirname(real_path)).st_dev:
            return False
        return (git := f"{real_path}/{names.GIT}") not in points and not os.path.lexists(git)
    except OSError as error:
        return error.errno == errno.ENOENT


class OpenFolder:
    """Made for a root; `child` gives those below it. Closing the root closes them all."""

    def __init__(self, folder: Folder, fd: int, path: str, real_path: str, shared: SharedFolders | None) -> None:
        self.folder, self.path, self.real_path, self.found = folder, path, real_path, os.fstat(fd)
        self.parent: OpenFolder | None = None
        self._fd, self._shared = fd, shared
        self._open: collections.OrderedDict[OpenFolder, int] = collections.OrderedDict()  # the last used comes last
        self._children: dict[str, OpenFolder] = {}

    @property
    def fd(self) -> int:
        """Good until many other folders have been used. Raises FileNotFoundError if the directory has gone since."""
        if self.parent is None:
            return self._fd
        if self not in self._open:
            fd = self.parent._open_child(self.name)
            if fd is None or not os.path.samestat(os.fstat(fd), self.found):
                if fd is not None:
                    os.close(fd)
                raise FileNotFoundError(errno.ENOENT, "its folder has been moved or removed", self.path)
            self._keep(fd)
        self._open.move_to_end(self)
        return self._open[self]

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    def close(self) -> None:
        while self._open:
            os.close(self._open.popitem()[1])
        os.close(self._fd)

    def upwards(self) -> Iterator["OpenFolder"]:
        """This folder and those above it, without the root."""
        here = self
        while here.parent:
            yield here
            here = here.parent

    def is_in_place(self) -> bool:
        """Whether it is still a folder, and there. A descriptor follows a directory even out of the cache."""
        try:
            return all(
                not mounts.remote_among(each.parent.fd, [each.name])
                and each.parent._is_folder(each.name)
                and os.path.samestat(os.lstat(each.name, dir_fd=each.parent.fd), each.found)
                for each in self.upwards()
                if each.parent
            )
        except FileNotFoundError:
            return False

    def listing(self) -> Listing:
        entries = names.group(os.listdir(self.fd))
        if self._shared and self.parent and self._has_folders(self._shared):
            suspects = list(entries)
        else:
            pattern = f"{_SPECIAL}|{self._shared.pattern}" if self._shared and not self.parent else _SPECIAL
            is_suspect = re.compile(pattern).fullmatch
            suspects = [stem for stem in entries if is_suspect(stem)]  # filter() would keep the loop waiting
        listing = Listing(entries, [], [])
        for stem in suspects:
            if stem.startswith(names.STAGING_PREFIX):
                listing.leftovers.append(stem)
            elif self._is_folder(stem):
                listing.folders.append(stem)
            elif not self._is_marker(stem):
                continue
            del entries[stem]
        return listing

    def is_entry(self, stem: str) -> bool:
        """Or would be, if it were there."""
        if stem in ("", ".", "..") or stem.startswith(names.STAGING_PREFIX) or self._is_marker(stem):
            return False
        return not self._is_folder(stem)

    def child(self, name: str) -> "OpenFolder | None":
        """The folder of that name, if there is one that can be entered."""
        if not self._is_folder(name) or (fd := self._open_child(name)) is None:
            return None
        below = OpenFolder(self.folder.child(name), fd, f"{self.path}/{name}", f"{self.real_path}/{name}", self._shared)
        if (known := self._children.get(name)) and os.path.samestat(known.found, below.found):
            os.close(fd)
            return known
        below.parent, below._open = self, self._open
        below._keep(fd)
        self._children[name] = below
        return below

    def walk(self) -> Iterator[tuple["OpenFolder", Listing]]:
        """This folder and all below it, each before its children."""
        try:
            listing = self.listing()
        except FileNotFoundError:
            return
        yield self, listing
        for name in listing.folders:
            try:
                below = self.child(name)
            except FileNotFoundError:
                return
            yield from below.walk() if below else ()

    def _has_folders(self, shared: SharedFolders) -> bool:
        top, *rest = self.folder.below.split("/")
        return len(rest) + 1 < shared.depth_of(top)

    def _is_marker(self, stem: str) -> bool:
        if self.parent:
            return False
        if stem in names.NOT_IN_CACHE_DIR:
            return self.folder.root.startswith(names.CACHE_DIR)
        return stem in names.MARKERS or (stem == names.PRUNE_STAMP and self.folder.root == "scratch")

    def _is_folder(self, name: str) -> bool:
        below = f"{self.folder.below}/{name}".removeprefix("/")
        if not (self._shared and self._shared.reach(below)):
            return False
        return can_divide(f"{self.real_path}/{name}", below == names.RESULTS)

    def _open_child(self, name: str) -> int | None:
        if mounts.remote_among(fd := self.fd, [name]):
            return None
        try:
            return tree.open_directory(fd, name)
        except OSError as error:
            if error.errno in _NO_FOLDER:
                return None
            raise

    def _keep(self, fd: int) -> None:
        self._open[self] = fd
        if len(self._open) > _MOST_OPEN:
            os.close(self._open.popitem(last=False)[1])


class Folders(NamedTuple):
    """The folders of some open roots."""

    roots: list[OpenFolder]

    def at(self, prefix: str) -> OpenFolder | None:
        """The folder whose entries have names that start like this."""
        here = max(
            (root for root in self.roots if prefix.startswith(root.folder.prefix)),
            key=lambda root: len(root.folder.prefix),
            default=None,
        )
        try:
            for name in prefix.removeprefix(here.folder.prefix).split("/")[:-1] if here else ():
                here = here.child(name) if here else None
        except FileNotFoundError:
            return None
        return here

    def holding(self, name: str) -> tuple[OpenFolder, str] | None:
        """The folder and the stem of an entry, or of what would be one if it were there."""
        above, slash, stem = name.rpartition("/")
        opened = self.at(above + slash)
        return (opened, stem) if opened and opened.is_entry(stem) else None

    def walk(self) -> Iterator[tuple[OpenFolder, Listing]]:
        for root in self.roots:
            yield from root.walk()
