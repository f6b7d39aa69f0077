"""Bringing entries back from the trash."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from typing import NamedTuple

from hermesd_tmp import names
from hermesd_tmp.cache.copies import Copy, copies_of
from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.roots import Spellings
from hermesd_tmp.errors import Error
from hermesd_tmp.events import Topic
from hermesd_tmp.linux import disk, mounts, removal, tree
from hermesd_tmp.linux.syscalls import link_of
from hermesd_tmp.linux.tree import open_if_there
from hermesd_tmp.prune.staging import tidy_trash
from hermesd_tmp.settings.resolve import make_private
from hermesd_tmp.state.directory import discard, read_or_nothing
from hermesd_tmp.state.leases import Lease
from hermesd_tmp.state.ledger import Action, Record
from hermesd_tmp.text import escape, shown

# A file with the name of a job that is being restored. Its three renames are not one step. Format 1 had a symlink.
_RESTORING = "restoring"


class Restored(NamedTuple):
    name: str
    paths: list[str]
    warnings: list[str]


def restore(home: Home, path: str) -> Restored:
    """The entry that a path lies in, or all those below it, the path being in the form of a name.

    Their clocks start again. One whose place is taken stays in the trash.
    """
    with home.store.cleanup_lock():
        finished = finish_restore(home)
        if finished is not None and finished == home.caches.name_at(path):
            return Restored(finished, [*home.caches.members_of(finished)], [])
        if not (copies := copies_of(home.caches.root_of(path), path)):
            name = shown(home.caches.name_at(path))
            raise Error("not_found", f"{name} is not in the trash", "hermesd-tmp history shows what is")
        back, refusals = [], []
        try:
            for name, found in copies.items():
                home.runtime.heartbeat()
                try:
                    _bring_back(home, name, found)
                    back.append(name)
                except Error as error:
                    if error.name not in ("exists", "not_managed"):
                        raise
                    refusals.append(error)
        finally:
            home.store.ledger.flush()
        if not back:
            raise refusals[0]
        name = path if back[0].startswith(f"{path}/") else back[0]
        return Restored(
            name, [each for entry in back for each in home.caches.members_of(entry)], list(map(str, refusals))
        )


def finish_restore(home: Home) -> str | None:
    """Complete a restore that a crash has cut short, and say whose it was."""
    marker = f"{home.store.state.path}/{_RESTORING}"
    if not (name := link_of(marker) or os.fsdecode(read_or_nothing(marker))):
        return None
    back = [os.path.basename(path) for path in home.caches.members_of(name)]
    found = copies_of(home.caches.root_of(name), name).get(name, {})
    if missing := {member: copy for member, copy in found.items() if member not in back}:
        _bring_back(home, name, missing)
        home.store.ledger.flush()
    discard(marker)
    return name


def _bring_back(home: Home, name: str, found: dict[str, Copy]) -> None:
    folder, stem = names.split(name)
    marker, now = f"{home.store.state.path}/{_RESTORING}", home.runtime.clock()
    with home.store.entry_lock(), _make_folder(home, folder, next(iter(found.values())).directory) as fd:
        for member in found:
            if mounts.remote_among(fd, [member]) or disk.exists(fd, member):
                message = f"{shown(home.caches.path_of(folder.prefix + member))} exists, and a restore never overwrites"
                raise Error("exists", message, "move it away, then restore again")
        if len(found) > 1:
            home.store.state.ensure(insist=True)
            home.store.state.write(marker, os.fsencode(name))
        for member, copy in found.items():
            with open_if_there(copy.directory) as source:
                if source is None:
                    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), copy.directory)
                with contextlib.suppress(PermissionError):  # it is another user's
                    os.utime(member, (now, now), dir_fd=source, follow_symlinks=False)
                removal.move(source, member, fd, member, disk.rename_noreplace)
            tidy_trash(copy.directory)
        discard(marker)
        if names.is_session(stem):
            with contextlib.suppress(OSError, Error):  # without a lease it still has its new mtime
                home.store.leases.add(Lease(name, "", now, 0, ""))
    spellings = Spellings([])
    if folder.root and not spellings.is_folder(entry := spellings.name_at(home.caches.root_of(name), name)):
        home.inventory.welcome_back(entry)
    home.store.ledger.record(Record(now, name, "", Action.RESTORED, "restore", "restore", 0, 0))
    home.emit(Topic.ENTRY_RESTORED, f"Restored {shown(name)} from the trash", name=escape(name))


@contextlib.contextmanager
def _make_folder(home: Home, folder: names.Folder, model: str) -> Iterator[int]:
    """Open it, following no symlink. What is missing gets the modes of `model` and the directories above that."""
    root = home.caches.root_of(folder.prefix)
    if not folder.root:
        home.reach.check(root.path)
        os.makedirs(root.path, 0o700, exist_ok=True)
    elif not root.place:
        make_private(home.path, root.path)
    path = root.path
    parts = folder.below.split("/") if folder.below else []
    with contextlib.ExitStack() as stack:
        opened = root.open()
        fd = stack.enter_context(contextlib.closing(opened)).fd if opened else None
        for index, part in enumerate(parts):
            if fd is None:
                break
            path = f"{path}/{part}"
            mode = stat.S_IMODE(os.lstat(model.rsplit("/", len(parts) - index - 1)[0]).st_mode)
            if (fd := _make_directory(fd, part, mode)) is not None:
                stack.callback(os.close, fd)
        if fd is None:
            raise Error("not_managed", f"{shown(path)} is no longer a directory", "remove the symlink, file or mount")
        yield fd


def _make_directory(parent: int, name: str, mode: int) -> int | None:
    if mounts.remote_among(parent, [name]):
        return None
    try:
        os.mkdir(name, 0o700, dir_fd=parent)
        removal.set_mode(parent, name, mode)
    except FileExistsError:
        pass
    try:
        return tree.open_directory(parent, name)
    except NotADirectoryError:
        return None
