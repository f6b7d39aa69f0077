"""The trash: `trash/<unix ms>.<folder>.<random>/<the entry's own names>`, one batch a sweep and folder.

The layout says all that a restore needs, so the trash outlives the ledger.
"""

import contextlib
import errno
import os
from collections.abc import Iterator
from typing import NamedTuple

from hermesd_tmp.cache.home import Store
from hermesd_tmp.cache.roots import OpenFolder, entry_lock, path_of
from hermesd_tmp.cleanup.staging import Staging
from hermesd_tmp.errors import Error
from hermesd_tmp.linux import disk, removal, tree
from hermesd_tmp.rules import names
from hermesd_tmp.rules.names import Folder
from hermesd_tmp.rules.relief import Item
from hermesd_tmp.rules.text import shown
from hermesd_tmp.settings.homes import STATE
from hermesd_tmp.settings.resolve import make_private
from hermesd_tmp.state.files import open_state
from hermesd_tmp.state.ledger import Event, Session

_FOLDERS = {folder.key: folder for folder in names.FOLDERS}
# A symlink to the name of a job that is being restored. Its three renames are not one step.
_RESTORING = "restoring"


class Batch(NamedTuple):
    name: str
    time: float
    folder: Folder
    path: str


def batches(home: str) -> list[Batch]:
    """Oldest first. Whatever else lies in the trash is not ours to remove."""
    trash = f"{home}/{STATE}/trash"
    try:
        children = [] if os.path.islink(trash) else os.listdir(trash)
    except (FileNotFoundError, NotADirectoryError):
        return []
    found = []
    for name in children:
        stamp, key, *_ = *name.split("."), ""
        if stamp.isascii() and stamp.isdigit() and key in _FOLDERS:
            found.append(Batch(name, int(stamp) / 1000, _FOLDERS[key], f"{trash}/{name}"))
    return sorted(found, key=lambda batch: batch.time)


def open_new_batch(home: str, folder: Folder, now: float) -> int:
    os.close(open_state(home, "trash"))
    return open_state(home, f"trash/{int(now * 1000)}.{folder.key}.{os.urandom(2).hex()}")


def items_in(store: Store, batch: Batch, names_left: dict[int, int]) -> list[Item]:
    """The entries of a batch, each with the bytes that deleting it after the earlier ones would free."""
    items = []
    with _opened(batch) as opened:
        if opened is None:
            return []
        for stem, mask in opened.listing()[0].items():
            store.host.heartbeat()
            size = tree.Size()
            for member in names.members(stem, mask):
                with contextlib.suppress(FileNotFoundError):
                    tree.measure(opened.fd, member, size, store.host.heartbeat)
            items.append(Item(batch.folder.prefix + stem, batch.time, size.freed(names_left), size.inodes, batch.name))
    return items


class Contents:
    """The measured trash. A batch is measured again only when it has changed."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: dict[str, tuple[int, list[Item]]] = {}

    def items(self) -> list[Item]:
        known = {}
        for batch in batches(self._store.home):
            with contextlib.suppress(FileNotFoundError):
                stamp = os.stat(batch.path).st_mtime_ns
                old = self._known.get(batch.name)
                known[batch.name] = old if old and old[0] == stamp else (stamp, items_in(self._store, batch, {}))
        self._known = known
        return [item for _, items in known.values() for item in items]


def names_in(batch: Batch) -> list[str]:
    with _opened(batch) as opened:
        return [batch.folder.prefix + stem for stem in opened.listing()[0]] if opened else []


def purge_batch(store: Store, staging: Staging, batch: Batch) -> list[str]:
    trash = open_state(store.home, "trash")
    try:
        return staging.discard(trash, batch.name)
    finally:
        os.close(trash)


def purge_item(store: Store, staging: Staging, item: Item) -> list[str]:
    folder, stem = names.split(item.name)
    with _opened(Batch(item.batch, item.since, folder, f"{store.home}/{STATE}/trash/{item.batch}")) as opened:
        if opened is None:
            return []
        failures = [
            failure for member in names.possible_members(stem) for failure in staging.discard(opened.fd, member)
        ]
        with contextlib.suppress(OSError):
            os.rmdir(opened.path)
        return failures


def find(home: str, name: str) -> dict[str, Batch]:
    """The newest copy of each of an entry's members. A crash can leave a job's members in two batches."""
    folder, stem = names.split(name)
    return {
        member: batch
        for batch in batches(home)
        if batch.folder == folder
        for member in names.possible_members(stem)
        if os.path.lexists(f"{batch.path}/{member}")
    }


def restore(store: Store, name: str) -> list[str]:
    """Bring an entry back, with its clock restarted. Returns its paths."""
    with store.cleanup_lock():
        if finish_restore(store) == name:
            return _paths(store, name)
        found = find(store.home, name)
        if not found:
            raise Error("not_found", f"{shown(name)} is not in the trash", "hermesd-tmp history shows what is")
        _bring_back(store, name, found)
        return _paths(store, name)


def finish_restore(store: Store) -> str | None:
    """Complete a restore that a crash has cut short, and say whose it was."""
    marker = f"{store.home}/{STATE}/{_RESTORING}"
    try:
        name = os.readlink(marker)
    except OSError:
        return None
    back = [os.path.basename(path) for path in _paths(store, name)]
    if missing := {member: batch for member, batch in find(store.home, name).items() if member not in back}:
        _bring_back(store, name, missing)
    with contextlib.suppress(FileNotFoundError):
        os.unlink(marker)
    return name


def _bring_back(store: Store, name: str, found: dict[str, Batch]) -> None:
    folder, stem = names.split(name)
    marker = f"{store.home}/{STATE}/{_RESTORING}"
    now = store.host.clock()
    make_private(store.home, f"cache/{folder.path}")
    with entry_lock(store.home, folder) as opened:
        if opened is None:
            raise Error("not_managed", f"cache/{folder.path} is no longer a directory", "remove the symlink or file")
        for member in found:
            if disk.exists(opened.fd, member):
                message = f"{shown(opened.path)}/{shown(member)} exists, and a restore never overwrites"
                raise Error("exists", message, "move it away, then restore again")
        if len(found) > 1:
            with contextlib.suppress(FileExistsError):
                os.symlink(name, marker)
        for member, batch in found.items():
            with _opened(batch) as source:
                if source is None:
                    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), batch.path)
                with contextlib.suppress(PermissionError):
                    os.utime(member, (now, now), dir_fd=source.fd, follow_symlinks=False)
                removal.move(source.fd, member, opened.fd, member, disk.rename_noreplace)
            with contextlib.suppress(OSError):
                os.rmdir(batch.path)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(marker)
        if names.is_session(stem):
            with contextlib.suppress(Error):
                store.ledger.save(store.ledger.session(name) or Session(name, "", now, 0, ""))
    store.inventory.welcome_back(name)
    store.ledger.record(Event(now, name, "", "restored", "restore", "restore", 0, 0))
    store.ledger.flush()
    store.report("entry.restored", f"Restored {shown(name)} from the trash", entry=shown(name))


def _paths(store: Store, name: str) -> list[str]:
    folder, stem = names.split(name)
    paths = [path_of(store.home, folder.prefix + member) for member in names.possible_members(stem)]
    return [path for path in paths if os.path.lexists(path)]


@contextlib.contextmanager
def _opened(batch: Batch) -> Iterator[OpenFolder | None]:
    try:
        fd = os.open(batch.path, tree.DIRECTORY)
    except (FileNotFoundError, NotADirectoryError):
        yield None
        return
    try:
        yield OpenFolder(batch.folder, fd, batch.path)
    finally:
        os.close(fd)
