"""The managed folders, opened, and the way from a path to the entry that it lies in."""

import contextlib
import errno
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hermesd_tmp.errors import Error
from hermesd_tmp.linux import locks
from hermesd_tmp.linux.tree import DIRECTORY
from hermesd_tmp.rules import names
from hermesd_tmp.rules.names import Folder
from hermesd_tmp.rules.text import shown

_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)  # a symlink is the user's, and counts as absent
_ENTRY_LOCK_PATIENCE = 2.0


class OpenFolder(NamedTuple):
    folder: Folder
    fd: int
    path: str

    def listing(self) -> tuple[dict[str, int], list[str]]:
        """The entries here (stem to member mask), and what interrupted removals have left."""
        children = os.listdir(self.fd)
        entries = names.group(children)
        leftovers = [stem for stem in entries if stem[0] == "." and stem.startswith(names.STAGING_PREFIX)]
        for child in leftovers:
            del entries[child]
        if names.RESULTS in entries and self.is_shared_folder(names.RESULTS):
            del entries[names.RESULTS]
        return entries, leftovers

    def is_shared_folder(self, stem: str) -> bool:
        if stem != names.RESULTS or self.folder.is_results:
            return False
        return os.path.isdir(f"{self.path}/{stem}") and not os.path.islink(f"{self.path}/{stem}")

    def lock_entries(self) -> None:
        """Removal's last check and its act stand behind this lock, as does taking a lease or a pin.

        So a lease or pin that has been acknowledged is never too late.
        """
        if not locks.lock(self.fd, _ENTRY_LOCK_PATIENCE):
            raise Error("busy", f"another process holds a lock on {shown(self.path)}", "see lslocks, and try again")

    def unlock_entries(self) -> None:
        locks.unlock(self.fd)


def open_folder(home: str, folder: Folder) -> OpenFolder | None:
    try:
        fd = os.open(f"{home}/cache/{folder.area}", DIRECTORY)
        if folder.is_results:
            area = fd
            try:
                fd = os.open(names.RESULTS, DIRECTORY, dir_fd=area)
            finally:
                os.close(area)
    except OSError as error:
        if error.errno in _ABSENT or (folder.is_results and error.errno == errno.EACCES):
            return None
        raise
    return OpenFolder(folder, fd, f"{home}/cache/{folder.path}")


@contextlib.contextmanager
def open_folders(home: str, areas: Sequence[str]) -> Iterator[dict[Folder, OpenFolder]]:
    folders: dict[Folder, OpenFolder] = {}
    try:
        for folder in reversed(names.FOLDERS):
            if folder.area in areas and (opened := open_folder(home, folder)):
                folders[folder] = opened
        yield folders
    finally:
        for opened in folders.values():
            os.close(opened.fd)


@contextlib.contextmanager
def entry_lock(home: str, folder: Folder) -> Iterator[OpenFolder | None]:
    opened = open_folder(home, folder)
    try:
        if opened:
            opened.lock_entries()
        yield opened
    finally:
        if opened:
            os.close(opened.fd)


def cache_spellings(home: str) -> set[str]:
    return {f"{home}/cache", os.path.realpath(f"{home}/cache")}


def entries_at(home: str, path: str) -> list[str]:
    """The entries that an absolute path lies in: as it is written, then with its symlinks resolved."""
    parent, last = os.path.split(path := os.path.normpath(path))
    caches = cache_spellings(home)
    found = [
        names.entry_at(spelling[len(cache) + 1 :])
        for spelling in (path, os.path.join(os.path.realpath(parent), last), os.path.realpath(path))
        for cache in caches
        if spelling.startswith(f"{cache}/")
    ]
    return [name for name in dict.fromkeys(found) if name]


def path_of(home: str, name: str) -> str:
    folder, stem = names.split(name)
    return f"{home}/cache/{folder.path}/{stem}"
