"""Taking entries out of the cache, into the trash or for good, after a last check.

1. /proc is consulted again.
2. Behind the entry lock: pins, leases and the lstat of each member are checked again, and the entry leaves.
3. A directory, now out of reach of anything that goes by path, is read once more. If it was written to while it
   was being surveyed, it goes back.
"""

import contextlib
import errno
import os
import stat
from enum import Enum, auto

from hermesd_tmp import names
from hermesd_tmp.cache.folders import OpenFolder
from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.trash import Mark
from hermesd_tmp.events import Topic
from hermesd_tmp.linux import disk, removal, tree
from hermesd_tmp.names import Folder
from hermesd_tmp.prune.entry import Entry
from hermesd_tmp.prune.scan import Survey
from hermesd_tmp.prune.staging import Destination, Location, Staging, tidy_trash
from hermesd_tmp.quantities import MIB
from hermesd_tmp.text import escape, printable

_NO_TRASH = (errno.EXDEV, *disk.FULL)  # the entry is deleted instead: a copy would fill the disk
_STAYS = "{}, and the trash cannot take it; once it has expired, prune --empty-trash deletes it for good"
_CLOSED = "a closed directory in it holds a {}; make that readable, so that it can be judged"
_SLOW_TO_FREE = 8 * MIB  # freeing a larger file is done outside the lock


class Outcome(Enum):
    TRASHED = auto()
    DELETED = auto()
    KEPT = auto()  # it is held, or has come back to life
    VANISHED = auto()  # somebody else was first


class Remover:
    def __init__(self, home: Home, survey: Survey, staging: Staging) -> None:
        self._home, self._survey, self._staging = home, survey, staging
        self._batches: dict[tuple[Folder, Mark], Destination] = {}
        self._random = os.urandom(2).hex()

    def close(self) -> None:
        while self._batches:
            self._batches.popitem()[1].close()

    def remove(self, entries: list[Entry], to_trash: bool, mark: Mark, spared: str) -> list[Outcome | OSError]:
        """The entries are of one folder. One that is `spared`, for that reason, goes to the trash or nowhere."""
        outcomes: list[Outcome | OSError | dict[str, Location]] = []
        self._survey.add_uses(entries)
        with self._home.store.entry_lock():
            try:
                if not entries[0].opened.is_in_place():
                    return [Outcome.VANISHED] * len(entries)
            except OSError as error:
                return [error] * len(entries)
            self._survey.holds.add_to(entries, latest=True)
            for entry, keep in [(entry, self._survey.judge(entry).keep) for entry in entries]:
                try:
                    is_kept = keep or not self._is_unchanged(entry)
                    outcomes.append(Outcome.KEPT if is_kept else self._take(entry, to_trash))
                except OSError as error:
                    outcomes.append(error)
        return [
            self._finish(entry, outcome, to_trash, mark, spared) if isinstance(outcome, dict) else outcome
            for entry, outcome in zip(entries, outcomes, strict=True)
        ]

    def remove_empty(self, opened: OpenFolder, entry: Entry) -> None:
        """By rmdir, which fails if anything has been put into it meanwhile."""
        self._survey.add_uses([entry])
        with self._home.store.entry_lock():
            self._survey.holds.add_to([entry], latest=True)
            is_unchanged = os.fstat(opened.fd).st_mtime_ns == entry.members[entry.stem].st_mtime_ns
            if is_unchanged and opened.is_in_place() and not self._survey.judge(entry).keep:
                os.rmdir(entry.stem, dir_fd=entry.opened.fd)

    def _take(self, entry: Entry, to_trash: bool) -> Outcome | dict[str, Location]:
        """Files go at once. What takes long is only staged, to be finished outside the lock."""
        if entry.members and not entry.has_directory:
            to_trash = to_trash and not entry.stem.startswith(names.SECRET_PREFIX)
            if to_trash or entry.size.bytes <= _SLOW_TO_FREE:
                return self._take_files(entry, to_trash)
        if not entry.opened.folder.root:  # no sweep visits a directory of the user's, to finish what was staged
            return {member: Location(entry.opened.fd, member) for member in entry.members}
        staged: dict[str, Location] = {}
        places = self._home.caches.root_of(entry.facts.name).places
        try:
            for member in entry.members:
                with contextlib.suppress(FileNotFoundError):
                    staged[member] = self._staging.stage(entry.opened.fd, member, places)
        except OSError:
            self._put_back(entry, staged)
            raise
        return staged or Outcome.VANISHED

    def _is_unchanged(self, entry: Entry) -> bool:
        """Members that somebody else has pruned meanwhile are dropped from the entry."""
        fd = entry.opened.fd
        for member, before in list(entry.members.items()):
            try:
                now = os.lstat(member, dir_fd=fd)
            except FileNotFoundError:
                del entry.members[member]
                continue
            if now.st_mtime_ns != before.st_mtime_ns or now.st_size != before.st_size or now.st_ino != before.st_ino:
                return False
        return not (entry.absent and any(disk.exists(fd, member) for member in entry.absent))

    def _take_files(self, entry: Entry, to_trash: bool) -> Outcome:
        fd, outcome = entry.opened.fd, Outcome.DELETED
        for member in entry.members:
            try:
                if to_trash and self._into_trash((entry.opened.folder, Mark.NONE), Location(fd, member), member):
                    outcome = Outcome.TRASHED
                else:
                    os.unlink(member, dir_fd=fd)
            except FileNotFoundError:
                if disk.exists(fd, member):
                    raise
        return outcome

    def _finish(
        self, entry: Entry, staged: dict[str, Location], to_trash: bool, mark: Mark, spared: str
    ) -> Outcome | OSError:
        heartbeat, outcome = self._home.runtime.heartbeat, Outcome.DELETED
        directories = [where for member, where in staged.items() if stat.S_ISDIR(entry.members[member].st_mode)]
        prints: list[int] = []
        try:
            try:
                for where in directories:
                    tree.stats_below(*where, lambda _, it: prints.append(tree.fingerprint_of(it.values())), heartbeat)
                if sum(prints) != entry.fingerprint:
                    self._put_back(entry, staged)
                    return Outcome.KEPT
                for where in directories if entry.has_closed else ():
                    if found := removal.hidden_among(*where, (names.GIT, names.KEEP_MARKER), heartbeat):
                        raise OSError(errno.EACCES, _CLOSED.format(min(found)))
                if to_trash and directories:
                    for where in directories if entry.may_hold_secrets else ():
                        removal.remove_matching(*where, names.SECRET_PREFIX, heartbeat)
                    for member, where in list(staged.items()):
                        if self._into_trash((entry.opened.folder, mark), where, member):
                            outcome = Outcome.TRASHED
                            del staged[member]
                        elif spared:
                            raise OSError(errno.EXDEV, _STAYS.format(spared))
            except BaseException:
                self._put_back(entry, staged)
                raise
        except OSError as error:
            return error
        failures = [failure for where in staged.values() for failure in removal.remove(*where, heartbeat)]
        return OSError(errno.EIO, "; ".join(failures)) if failures else outcome

    def _put_back(self, entry: Entry, staged: dict[str, Location]) -> None:
        while staged:
            member, where = staged.popitem()
            if where == (entry.opened.fd, member):
                continue
            try:
                removal.move(*where, entry.opened.fd, member, disk.rename_noreplace)
            except FileExistsError:
                # Its writer has made the name anew. The old contents stay in sight, beside it.
                kept = f"{member[:60]}.kept-{where.name[-6:]}"
                removal.move(*where, entry.opened.fd, kept, disk.rename_noreplace)
                name, path = escape(entry.facts.name), escape(f"{entry.opened.path}/{kept}")
                message = f"{name} was made anew while it was being removed; its earlier contents are in {path}"
                self._home.emit(Topic.ENTRY_SET_ASIDE, printable(message), name=name, path=path)

    def _into_trash(self, batch: tuple[Folder, Mark], source: Location, member: str, retry: bool = True) -> bool:
        try:
            if batch not in self._batches:
                if any(folder != batch[0] for folder, _ in self._batches):
                    self.close()  # there may be thousands of folders
                places = self._home.caches.root_of(batch[0].prefix).places
                path = self._home.store.trash.new_batch(batch[0], self._survey.now, batch[1], self._random)
                self._batches[batch] = Destination(self._home.store.trash, places, path, tidy_trash)
            self._batches[batch].take(source, member)
        except OSError as error:
            if error.errno in _NO_TRASH:
                return False
            if not retry or error.errno != errno.ENOENT or not disk.exists(*source):
                raise
            self.close()  # the batch has been emptied or deleted under us
            return self._into_trash(batch, source, member, retry=False)
        return True
