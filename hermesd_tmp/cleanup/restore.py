"""Bringing an entry back from the trash."""

import contextlib
import errno
import os

from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.roots import open_folders
from hermesd_tmp.cache.trash import Batch, open_directory
from hermesd_tmp.errors import Error
from hermesd_tmp.events import Topic
from hermesd_tmp.linux import disk, removal
from hermesd_tmp.rules import names
from hermesd_tmp.rules.text import escape, shown
from hermesd_tmp.settings.resolve import make_private
from hermesd_tmp.state.directory import open_regular
from hermesd_tmp.state.leases import Lease
from hermesd_tmp.state.ledger import Action, Record

# A file with the name of a job that is being restored. Its three renames are not one step. Format 1 had a symlink.
_RESTORING = "restoring"


def restore(home: Home, name: str) -> list[str]:
    """Its clock starts again. Returns its paths."""
    with home.cleanup_lock():
        if finish_restore(home) != name:
            if not (found := home.trash.find(name)):
                raise Error("not_found", f"{shown(name)} is not in the trash", "hermesd-tmp history shows what is")
            _bring_back(home, name, found)
        return _paths(home, name)


def finish_restore(home: Home) -> str | None:
    """Complete a restore that a crash has cut short, and say whose it was."""
    marker = f"{home.state.path}/{_RESTORING}"
    try:
        if os.path.islink(marker):
            name = os.readlink(marker)
        else:
            with open_regular(marker) as file:
                name = os.fsdecode(file.read())
    except OSError:
        return None
    back = [os.path.basename(path) for path in _paths(home, name)]
    if missing := {member: batch for member, batch in home.trash.find(name).items() if member not in back}:
        _bring_back(home, name, missing)
    with contextlib.suppress(FileNotFoundError):
        os.unlink(marker)
    return name


def _bring_back(home: Home, name: str, found: dict[str, Batch]) -> None:
    folder, stem = names.split(name)
    marker, now = f"{home.state.path}/{_RESTORING}", home.runtime.clock()
    make_private(home.path, directory := home.path_of(folder.prefix))
    with home.entry_lock(), open_folders([home.root_of(name)]) as folders:
        if (opened := folders.get(folder)) is None:
            raise Error("not_managed", f"{shown(directory)} is no longer a directory", "remove the symlink or file")
        for member in found:
            if disk.exists(opened.fd, member):
                message = f"{shown(opened.path)}/{shown(member)} exists, and a restore never overwrites"
                raise Error("exists", message, "move it away, then restore again")
        if len(found) > 1:
            home.state.ensure(insist=True)
            home.state.write(marker, os.fsencode(name))
        for member, batch in found.items():
            with open_directory(batch.path) as source:
                if source is None:
                    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), batch.path)
                with contextlib.suppress(PermissionError):
                    os.utime(member, (now, now), dir_fd=source, follow_symlinks=False)
                removal.move(source, member, opened.fd, member, disk.rename_noreplace)
            removal.remove_if_empty(batch.path)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(marker)
        if names.is_session(stem):
            with contextlib.suppress(OSError, Error):
                home.leases.add(Lease(name, "", now, 0, ""))
    home.inventory.welcome_back(name)
    home.ledger.record(Record(now, name, "", Action.RESTORED, "restore", "restore", 0, 0))
    home.ledger.flush()
    home.emit(Topic.ENTRY_RESTORED, f"Restored {shown(name)} from the trash", name=escape(name))


def _paths(home: Home, name: str) -> list[str]:
    folder, stem = names.split(name)
    paths = [home.path_of(folder.prefix + member) for member in names.possible_members(stem)]
    return [path for path in paths if os.path.lexists(path)]
