"""Reading inside an entry: its newest mtime, its size, and what the kernel's probes say of its use."""

import errno
import os
import stat
from collections.abc import Callable

from hermesd_tmp.linux import probes, tree
from hermesd_tmp.linux.tree import Trail, spell
from hermesd_tmp.linux.usage import Use
from hermesd_tmp.rules.names import SECRET_PREFIX
from hermesd_tmp.rules.text import escape
from hermesd_tmp.rules.verdict import FUTURE_LIMIT
from hermesd_tmp.survey.entry import Look
from hermesd_tmp.survey.processes import Activity

_NO_LEASE = (errno.EACCES, errno.EPERM, errno.EINVAL, errno.ENOSYS)  # not our file, or not on this file system


class _Decided(Exception):
    """Ends a walk whose verdict can no longer change."""


class Inspection:
    def __init__(
        self, activity: Activity, now: float, cutoff: float, thorough: bool, pulse: Callable[[], None]
    ) -> None:
        self._activity, self._cutoff, self._thorough, self._pulse = activity, cutoff, thorough, pulse
        self._unbelievable = now + FUTURE_LIMIT
        self._uid = os.geteuid()

    def read(self, look: Look, by_ctime: bool) -> None:
        fd = look.place.fd
        idle = look.facts.modified <= self._cutoff and look.facts.held <= self._cutoff
        probe_files = idle or self._activity.sight.confined
        try:
            for member, found in look.members.items():
                if not stat.S_ISDIR(found.st_mode):
                    if probe_files or stat.S_ISSOCK(found.st_mode):
                        self._probe(look, fd, None, member, found.st_mode)
                elif self._may_enter(look, fd, (None, member), found, os.fstat(fd).st_dev):
                    self._read_tree(look, member, by_ctime, idle)
        except _Decided:
            pass
        except OSError as error:
            look.unsure(look.stem, error)

    def _probe(self, look: Look, directory: int, trail: Trail | None, name: str, mode: int) -> None:
        try:
            if stat.S_ISREG(mode):
                if self._activity.has_leases and probes.is_open(directory, name):
                    self._in_use(look, Use(0, "lease", spell((trail, name))))
            elif stat.S_ISSOCK(mode) and probes.is_listening(directory, name):
                self._in_use(look, Use(0, "socket", spell((trail, name))))
        except FileNotFoundError:
            pass
        except OSError as error:
            # Where no lease can be had, /proc has to do, unless it is hidden from us.
            if self._activity.sight.confined or error.errno not in _NO_LEASE or stat.S_ISSOCK(mode):
                look.unsure(spell((trail, name)), error)

    def _in_use(self, look: Look, use: Use) -> None:
        look.in_use(use)
        if not self._thorough:
            raise _Decided

    def _may_enter(self, look: Look, parent: int, trail: Trail, found: os.stat_result, device: int) -> bool:
        if found.st_dev != device:
            path = escape(spell(trail))
            look.facts.holds.setdefault("mount", {"detail": f"{path} is another file system", "path": path})
            return False
        if found.st_uid == self._uid:
            closed = found.st_mode & 0o500 != 0o500 and self._uid != 0
            look.may_hold_secrets |= closed
            return not closed  # its mtime stands for it until removal opens it up
        is_sticky = found.st_mode & stat.S_ISVTX and self._uid != 0
        if is_sticky or not os.access(trail[1], os.R_OK | os.W_OK | os.X_OK, dir_fd=parent):
            # Removal would stop here, and leave the entry in part.
            look.facts.holds["unsure"] = {"detail": f"{escape(spell(trail))} belongs to another user"}
            return False
        return True

    def _read_tree(self, look: Look, top: str, by_ctime: bool, idle: bool) -> None:
        facts, sight = look.facts, self._activity.sight
        device = look.members[top].st_dev
        # With /proc hidden, only probes can tell whether an active entry needs keeping warm.
        read_on = self._thorough or sight.confined
        probe_files = sight.confined or (sight.blind and idle)
        newest: Trail | None = None

        def enter(parent: int, trail: Trail) -> int | None:
            try:
                return tree.open_directory(parent, trail[1])
            except FileNotFoundError:
                return None

        def visit(directory: int, trail: Trail) -> list[str]:
            nonlocal newest
            if probes.is_locked(directory):
                self._in_use(look, Use(0, "flock", spell(trail)))
            subdirectories = []
            for children in tree.children(directory, self._pulse):
                look.size.add(children.values())
                look.fingerprint += tree.fingerprint_of(children.values())
                for name, found in children.items():
                    if found.st_mtime > facts.modified:
                        modified = found.st_mtime if found.st_mtime < self._unbelievable else found.st_ctime
                        if modified > facts.modified:
                            facts.modified, newest = modified, (trail, name)
                            if modified > self._cutoff and not read_on:
                                raise _Decided
                    if sight.nameless and (use := sight.nameless.get((found.st_dev, found.st_ino))):
                        self._in_use(look, use)
                    if stat.S_ISDIR(mode := found.st_mode):
                        if by_ctime and found.st_ctime > facts.arrived:
                            facts.arrived = found.st_ctime
                        if self._may_enter(look, directory, (trail, name), found, device):
                            subdirectories.append(name)
                        continue
                    if name.startswith(SECRET_PREFIX):
                        look.may_hold_secrets = True
                    if probe_files or stat.S_ISSOCK(mode):
                        self._probe(look, directory, trail, name, mode)
            return subdirectories

        try:
            tree.walk(look.place.fd, top, enter, visit)
        finally:
            if newest:
                facts.newest = spell(newest)
