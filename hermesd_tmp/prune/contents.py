"""Reading inside an entry: its newest mtime, its size, and what the kernel's probes say of its use."""

import errno
import os
import stat
from collections.abc import Callable

from hermesd_tmp.linux import disk, probes, tree
from hermesd_tmp.linux.tree import Trail, spell
from hermesd_tmp.linux.uses import Use
from hermesd_tmp.names import GIT, KEEP_MARKER, SECRET_PREFIX
from hermesd_tmp.prune.entry import Entry
from hermesd_tmp.prune.processes import Processes
from hermesd_tmp.prune.times import Times
from hermesd_tmp.prune.verdict import Evidence, Reason
from hermesd_tmp.text import escape

_NO_LEASE = (errno.EACCES, errno.EPERM, errno.EINVAL, errno.ENOSYS)  # not our file, or not on this file system


class _Decided(Exception):
    """Ends a walk whose verdict can no longer change."""


class Contents:
    def __init__(
        self, processes: Processes, times: Times, cutoff: float, thorough: bool, heartbeat: Callable[[], None]
    ) -> None:
        self._processes, self._cutoff, self._thorough, self._heartbeat = processes, cutoff, thorough, heartbeat
        self._times = times
        self._uid = os.geteuid()

    def read(self, entry: Entry, by_ctime: bool) -> None:
        fd = entry.opened.fd
        idle = entry.facts.modified <= self._cutoff and entry.facts.held <= self._cutoff
        probe_files = idle or self._processes.view.confined
        try:
            for member, found in entry.members.items():
                if not stat.S_ISDIR(found.st_mode):
                    if probe_files or stat.S_ISSOCK(found.st_mode):
                        self._probe(entry, fd, None, member, found)
                elif self._may_enter(entry, fd, (None, member), found, os.fstat(fd).st_dev):
                    self._read_tree(entry, member, by_ctime, idle)
        except _Decided:
            pass
        except OSError as error:
            entry.unsure(entry.stem, error)

    def _probe(self, entry: Entry, directory: int, trail: Trail | None, name: str, found: os.stat_result) -> None:
        mode = found.st_mode
        try:
            if stat.S_ISREG(mode):
                is_locked = found.st_ino in self._processes.own_locks  # by the program that is calling us
                if is_locked or (self._processes.has_leases and probes.is_open(directory, name)):
                    self._in_use(entry, Use(0, "lease", spell((trail, name))))
            elif stat.S_ISSOCK(mode) and probes.is_listening(directory, name):
                self._in_use(entry, Use(0, "socket", spell((trail, name))))
        except FileNotFoundError:
            pass
        except OSError as error:
            # Where no lease can be had, /proc has to do, unless it is hidden from us.
            if self._processes.view.confined or error.errno not in _NO_LEASE or stat.S_ISSOCK(mode):
                entry.unsure(spell((trail, name)), error)

    def _in_use(self, entry: Entry, use: Use) -> None:
        if use.how in ("lease", "flock") and entry.opened.folder.prefix + use.path in self._processes.excused:
            return
        entry.in_use(use)
        if not self._thorough:
            raise _Decided

    def _may_enter(self, entry: Entry, parent: int, trail: Trail, found: os.stat_result, device: int) -> bool:
        if found.st_dev != device:
            path = escape(spell(trail))
            what = "a btrfs subvolume" if tree.is_subvolume(found, os.fstat(parent)) else "another file system"
            entry.facts.holds.setdefault(Reason.MOUNT, Evidence(f"{path} is {what}", path))
            return False
        if found.st_uid == self._uid:
            closed = found.st_mode & 0o500 != 0o500 and self._uid != 0
            entry.may_hold_secrets |= closed
            entry.has_closed |= closed
            return not closed  # its mtime stands for it until removal opens it up
        is_sticky = found.st_mode & stat.S_ISVTX and self._uid != 0
        if is_sticky or not os.access(trail[1], os.R_OK | os.W_OK | os.X_OK, dir_fd=parent):
            # Removal would stop here, and leave the entry in part.
            entry.facts.holds[Reason.UNSURE] = Evidence(f"{escape(spell(trail))} belongs to another user")
            return False
        return True

    def _read_tree(self, entry: Entry, top: str, by_ctime: bool, idle: bool) -> None:
        facts, view, times = entry.facts, self._processes.view, self._times
        device = entry.members[top].st_dev
        # With /proc hidden, only probes can tell whether an active entry needs keeping warm.
        read_on = self._thorough or view.confined
        probe_files = view.confined or (view.blind and (idle or self._thorough))
        newest: Trail | None = None

        def enter(parent: int, trail: Trail) -> int | None:
            try:
                return tree.open_directory(parent, trail[1])
            except FileNotFoundError:
                return None

        def visit(directory: int, trail: Trail) -> list[str]:
            nonlocal newest
            if probes.is_locked(directory):
                self._in_use(entry, Use(0, "flock", spell(trail)))
            subdirectories = []
            for children in tree.children(directory, self._heartbeat):
                entry.size.add(children.values())
                entry.fingerprint += tree.fingerprint_of(children.values())
                if GIT in children or ("HEAD" in children and trail[1] != GIT and _is_repository(directory)):
                    entry.checkouts += (trail,)
                if KEEP_MARKER in children:  # at any depth, since other shared_folders make other directories the top
                    marker = escape(spell((trail, KEEP_MARKER)).partition("/")[2])
                    facts.holds.setdefault(Reason.PINNED, Evidence(f"it holds {marker}", marker))
                    if not self._thorough:
                        raise _Decided
                for name, found in children.items():
                    if found.st_mtime > facts.modified:
                        modified = found.st_mtime if found.st_mtime < times.limit else times.of(facts.name, found)[0]
                        if modified > facts.modified:
                            facts.modified, newest = modified, (trail, name)
                            if modified > self._cutoff and not read_on:
                                raise _Decided
                    if view.nameless and (use := view.nameless.get((found.st_dev, found.st_ino))):
                        self._in_use(entry, use)
                    if stat.S_ISDIR(mode := found.st_mode):
                        if by_ctime and found.st_ctime > facts.arrived:
                            facts.arrived = max(facts.arrived, times.believed(facts.name, found.st_ctime))
                        if self._may_enter(entry, directory, (trail, name), found, device):
                            subdirectories.append(name)
                        continue
                    if name.startswith(SECRET_PREFIX):
                        entry.may_hold_secrets = True
                    if probe_files or stat.S_ISSOCK(mode):
                        self._probe(entry, directory, trail, name, found)
            return subdirectories

        try:
            tree.walk(entry.opened.fd, top, enter, visit)
        finally:
            if newest:
                facts.newest = spell(newest)


def _is_repository(directory: int) -> bool:
    return disk.exists(directory, "objects") and disk.exists(directory, "refs")
