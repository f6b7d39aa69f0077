"""Taking one entry out of the cache, into the trash or for good, after a last look.

1. /proc is consulted again.
2. Behind the folder's gate: pins, leases and the lstat of each member are checked again, and the entry leaves.
3. A directory, now out of reach of anything that goes by path, is read once more. If it was written to while it
   was being surveyed, it goes back.
"""

import contextlib
import errno
import os
import stat

from hermesd_tmp.cache.doomed import Aside, Doomed
from hermesd_tmp.cache.store import Store
from hermesd_tmp.cache.survey import Look, Survey
from hermesd_tmp.cache.trash import open_new_batch
from hermesd_tmp.linux import disk, removal, tree
from hermesd_tmp.rules import names
from hermesd_tmp.rules.names import Folder
from hermesd_tmp.rules.units import MIB

_NO_TRASH = (errno.EXDEV, *disk.FULL)  # the entry is deleted instead: a copy would fill the disk
_SLOW_TO_FREE = 8 * MIB  # freeing a larger file is done outside the gate


class Incomplete(Exception):
    """The entry has left the cache, but part of it could not be deleted."""


class Disposal:
    def __init__(self, store: Store, survey: Survey, doomed: Doomed) -> None:
        self._store, self._survey, self._doomed = store, survey, doomed
        self._batches: dict[Folder, int] = {}

    def close(self) -> None:
        while self._batches:
            os.close(self._batches.popitem()[1])

    def dispose(self, look: Look, to_trash: bool) -> str:
        """Returns trashed, deleted, kept (it has come back to life) or vanished. Raises OSError and Incomplete."""
        place = look.place
        to_trash = to_trash and not (look.stem.startswith(names.SECRET_PREFIX) and look.facts.kind != "directory")
        in_two_steps = look.size.bytes > _SLOW_TO_FREE or any(stat.S_ISDIR(s.st_mode) for s in look.members.values())
        self._survey.add_activity(look)
        place.close_gate()
        try:
            self._survey.claims.add_to(look.facts, place, look.stem, latest=True)
            if not self._is_unchanged(look) or self._survey.judge(look).keep:
                return "kept"
            if not look.members:
                return "vanished"
            if not in_two_steps:
                trashed = [self._take_file(look, member, to_trash) for member in look.members]
                return "trashed" if any(trashed) else "deleted"
            aside: dict[str, Aside] = {}
            try:
                for member in look.members:
                    with contextlib.suppress(FileNotFoundError):
                        aside[member] = self._doomed.set_aside(place.fd, member)
            except OSError:
                self._put_back(look, aside)
                raise
        finally:
            place.open_gate()
        return self._finish(look, aside, to_trash) if aside else "vanished"

    def _is_unchanged(self, look: Look) -> bool:
        """Members that somebody else has pruned meanwhile are dropped from the look."""
        fd = look.place.fd
        for member, before in list(look.members.items()):
            try:
                now = os.lstat(member, dir_fd=fd)
            except FileNotFoundError:
                del look.members[member]
                continue
            if (now.st_ino, now.st_mtime_ns, now.st_size) != (before.st_ino, before.st_mtime_ns, before.st_size):
                return False
        return not (look.absent and any(disk.exists(fd, member) for member in look.absent))

    def _take_file(self, look: Look, member: str, to_trash: bool) -> bool:
        try:
            if to_trash and self._into_trash(look.place.folder, Aside(look.place.fd, member), member):
                return True
            os.unlink(member, dir_fd=look.place.fd)
        except FileNotFoundError:
            if disk.exists(look.place.fd, member):
                raise
        return False

    def _finish(self, look: Look, aside: dict[str, Aside], to_trash: bool) -> str:
        pulse = self._store.host.pulse
        directories = [where for member, where in aside.items() if stat.S_ISDIR(look.members[member].st_mode)]
        trashed = False
        try:
            prints: list[int] = [0]

            def add(found: os.stat_result) -> None:
                prints[0] += tree.fingerprint_of(found)

            for where in directories:
                tree.stats_below(*where, add, pulse)
            if prints[0] != look.fingerprint:
                self._put_back(look, aside)
                return "kept"
            if to_trash:
                for where in directories if look.may_hold_secrets else ():
                    removal.remove_matching(*where, names.SECRET_PREFIX, pulse)
                for member, where in list(aside.items()):
                    if self._into_trash(look.place.folder, where, member):
                        trashed = True
                        del aside[member]
        except BaseException:
            self._put_back(look, aside)
            raise
        if failures := [failure for where in aside.values() for failure in removal.remove(*where, pulse)]:
            raise Incomplete("; ".join(failures))
        return "trashed" if trashed else "deleted"

    def _put_back(self, look: Look, aside: dict[str, Aside]) -> None:
        while aside:
            member, where = aside.popitem()
            if where == (look.place.fd, member):
                continue
            try:
                removal.move(*where, look.place.fd, member, disk.rename_noreplace)
            except FileExistsError:
                # Its writer has made the name anew. The old contents stay in sight, beside it.
                removal.move(*where, look.place.fd, f"{member[:60]}.kept-{where.name[-6:]}", disk.rename_noreplace)

    def _into_trash(self, folder: Folder, source: Aside, member: str, retry: bool = True) -> bool:
        try:
            if folder not in self._batches:
                self._batches[folder] = open_new_batch(self._store.home, folder, self._survey.now)
            removal.move(*source, self._batches[folder], member)
        except OSError as error:
            if error.errno in _NO_TRASH:
                return False
            if not retry or error.errno != errno.ENOENT or not disk.exists(*source):
                raise
            self.close()  # the batch has been emptied or deleted under us
            return self._into_trash(folder, source, member, retry=False)
        return True
