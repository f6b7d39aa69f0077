"""The facts about entries, from the disk, the kernel and the ledger. A survey changes nothing.

It asks no more than the verdict needs: an entry is read only until its first fresh mtime or its first hold.
A `thorough` survey, for people, reads everything and names a hold even on an entry that is active anyway.
"""

import errno
import os
import stat
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from hermesd_tmp.cache.activity import Activity, evidence_of
from hermesd_tmp.cache.claims import KEEP_MARKER_EVIDENCE, Claims
from hermesd_tmp.cache.places import Place
from hermesd_tmp.cache.store import Store
from hermesd_tmp.linux import disk, probes, process, tree
from hermesd_tmp.linux.tree import Trail, spell
from hermesd_tmp.linux.usage import Use
from hermesd_tmp.rules import names
from hermesd_tmp.rules.text import escape
from hermesd_tmp.rules.verdict import FUTURE_LIMIT, WARM_AFTER, Facts, Verdict, judge

_JOB = names.LOG | names.EXIT | names.PID
_START_SLACK = 1.0  # file times and process start times are both coarse
_NO_LEASE = (errno.EACCES, errno.EPERM, errno.EINVAL, errno.ENOSYS)  # not our file, or not on this file system


@dataclass(slots=True)
class Look:
    place: Place
    stem: str
    facts: Facts
    members: dict[str, os.stat_result]  # in the order of removal
    absent: list[str]  # members that a job may yet get
    size: tree.Size = field(default_factory=tree.Size)  # whole only if the entry has expired, or if thorough
    fingerprint: int = 0  # of everything below its directories
    may_hold_secrets: bool = False


class _Decided(Exception):
    """Ends a walk whose verdict can no longer change."""


class Survey:
    def __init__(self, store: Store, max_age: float, age_by: str, asker: int = 0, thorough: bool = False) -> None:
        self.now = store.host.clock()
        self.max_age = max_age
        self.claims = Claims(store, self.now)
        self.activity = Activity(store.home, process.lineage(asker or os.getpid()), store.host.pulse)
        self.plainly_active = 0
        self._store, self._age_by, self._thorough = store, age_by, thorough
        self._boot_time = store.boot_time()
        self._cutoff = self.now - max_age
        self._unbelievable = self.now + FUTURE_LIMIT
        self._uid = os.geteuid()

    def judge(self, look: Look) -> Verdict:
        return judge(look.facts, self.max_age, self.now)

    def looks(self, place: Place, entries: dict[str, int]) -> Iterator[Look]:
        """A look at each entry, as it is when its turn comes.

        Unless thorough, an entry that one lstat shows to be active, and that needs no keeping warm,
        is only counted in `plainly_active`. That is most of them, so this loop sets the speed of a sweep.
        """
        fd, prefix, between = place.fd, place.folder.prefix, self._store.host.between
        cutoff, warm, unbelievable = self._cutoff, self.now - WARM_AFTER, self._unbelievable
        claimed = self.claims.pins.keys() | self.claims.sessions.keys()
        shortcut = not self._thorough and prefix[:-1] not in claimed
        used: Collection[str] | None = None
        for count, (stem, mask) in enumerate(entries.items()):
            if shortcut and (mask == _JOB or mask == names.PLAIN) and prefix + stem not in claimed:
                if not count & 255:
                    between()
                try:
                    found = os.lstat(stem + ".log" if mask == _JOB else stem, dir_fd=fd)
                except OSError:
                    pass
                else:
                    if cutoff < found.st_mtime < unbelievable:
                        if found.st_mtime > warm:
                            self.plainly_active += 1
                            continue
                        used = self.activity.fresh().uses if used is None else used
                        unused = prefix + stem not in used and not self.activity.sight.confined
                        if unused and stat.S_ISREG(found.st_mode):
                            self.plainly_active += 1
                            continue
            between()
            if look := self.look(place, stem, mask):
                yield look

    def look(self, place: Place, stem: str, mask: int = 0) -> Look | None:
        """The facts about one entry, or None if it is not there. `mask` is what a listing has shown of it."""
        facts = Facts(place.folder.prefix + stem, "", 0.0, stem, 0.0, 0.0, {})
        look = Look(place, stem, facts, {}, [])
        by_ctime = self._age_by == "auto" and not names.is_hermes_own(place.folder, stem)
        # A job may have ended since the listing, so all of its members are tried.
        for member in names.members(stem, mask | _JOB) if mask & _JOB else names.possible_members(stem):
            try:
                found = look.members[member] = os.lstat(member, dir_fd=place.fd)
            except FileNotFoundError:
                look.absent.append(member)
                continue
            except OSError as error:
                _unsure(facts, member, error)
                continue
            look.size.add(found)
            if (modified := self._believed(found)) >= facts.modified:
                facts.modified, facts.newest = modified, member
            if by_ctime:
                facts.arrived = found.st_ctime
        if not look.members and not facts.holds:
            return None
        is_directory = stem in look.members and stat.S_ISDIR(look.members[stem].st_mode)
        is_job = len(look.members) > (stem in look.members)
        facts.kind = names.kind_of(place.folder, stem, _JOB if is_job else names.PLAIN, is_directory)
        self.claims.add_to(facts, place, stem)
        try:
            if look.absent and f"{stem}.exit" in look.absent:
                self._check_running(look)
            self._check_use(look, is_directory, by_ctime)
        except _Decided:
            pass
        except OSError as error:
            _unsure(facts, stem, error)
        return look

    def add_activity(self, look: Look) -> None:
        """Add the holds that /proc shows now."""
        activity, facts = self.activity.fresh(), look.facts
        if activity.failure:
            facts.holds["unsure"] = {"detail": activity.failure}
        if use := activity.uses.get(facts.name):
            facts.holds["in_use"] = evidence_of(use)
        if activity.mounts and (
            point := activity.mounts.get(facts.name) or activity.mounts.get(look.place.folder.prefix[:-1])
        ):
            facts.holds["mount"] = {"detail": f"it is part of the mount at {escape(point)}", "path": escape(point)}

    def _believed(self, found: os.stat_result) -> float:
        return found.st_mtime if found.st_mtime < self._unbelievable else found.st_ctime

    def _check_running(self, look: Look) -> None:
        file = look.members.get(f"{look.stem}.pid")
        if file is None or not stat.S_ISREG(file.st_mode):
            return
        pid = probes.read_number(look.place.fd, f"{look.stem}.pid")
        found = process.find(pid) if pid and pid > 1 else None
        if found is None or found.is_kernel or not process.is_ours(found.pid):
            return
        # A process that started after the file was written has only inherited the number.
        if self._boot_time + found.started_after_boot <= file.st_ctime + _START_SLACK:
            command = process.command_of(found.pid)
            detail = f"its job is running (pid {pid}, {command})"
            look.facts.holds["running"] = {"detail": detail, "pid": pid, "command": command}

    def _check_use(self, look: Look, is_directory: bool, by_ctime: bool) -> None:
        facts, fd = look.facts, look.place.fd
        idle = max(facts.modified, facts.held) <= self._cutoff
        if not (self._thorough or idle or facts.modified <= self.now - WARM_AFTER):
            return
        if is_directory:
            try:
                if disk.exists(fd, f"{look.stem}/{names.KEEP_MARKER}"):
                    facts.holds["pinned"] = KEEP_MARKER_EVIDENCE
            except PermissionError:
                pass  # a closed directory
        if facts.holds and not self._thorough:
            return
        self.add_activity(look)
        if not self._thorough and (facts.holds or not (idle or self.activity.sight.confined)):
            return
        for member, found in look.members.items():
            if not stat.S_ISDIR(found.st_mode):
                if idle or self.activity.sight.confined or stat.S_ISSOCK(found.st_mode):
                    self._probe(look, fd, (None, member), found)
            elif self._may_enter(look, fd, (None, member), found, os.fstat(fd).st_dev):
                self._read_tree(look, member, by_ctime, idle)

    def _probe(self, look: Look, directory: int, trail: Trail, found: os.stat_result) -> None:
        try:
            if stat.S_ISREG(found.st_mode):
                if self.activity.has_leases and probes.is_open(directory, trail[1]):
                    self._in_use(look, Use(0, "lease", spell(trail)))
            elif stat.S_ISSOCK(found.st_mode) and probes.is_listening(directory, trail[1]):
                self._in_use(look, Use(0, "socket", spell(trail)))
        except FileNotFoundError:
            pass
        except OSError as error:
            # Where no lease can be had, /proc has to do, unless it is hidden from us.
            if self.activity.sight.confined or error.errno not in _NO_LEASE or stat.S_ISSOCK(found.st_mode):
                _unsure(look.facts, spell(trail), error)

    def _in_use(self, look: Look, use: Use) -> None:
        if "in_use" not in look.facts.holds:
            look.facts.holds["in_use"] = evidence_of(use)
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
        if not os.access(trail[1], os.R_OK | os.W_OK | os.X_OK, dir_fd=parent) or (
            found.st_mode & stat.S_ISVTX and self._uid != 0
        ):
            # Removal would stop here, and leave the entry in part.
            look.facts.holds["unsure"] = {"detail": f"{escape(spell(trail))} belongs to another user"}
            return False
        return True

    def _read_tree(self, look: Look, top: str, by_ctime: bool, idle: bool) -> None:
        facts, size, sight, pulse = look.facts, look.size, self.activity.sight, self._store.host.pulse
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
            for name, found in tree.children(directory, pulse):
                size.add(found)
                look.fingerprint += tree.fingerprint_of(found)
                if found.st_mtime > facts.modified and (modified := self._believed(found)) > facts.modified:
                    facts.modified, newest = modified, (trail, name)
                    if modified > self._cutoff and not read_on:
                        raise _Decided
                if sight.nameless and (use := sight.nameless.get((found.st_dev, found.st_ino))):
                    self._in_use(look, use)
                if stat.S_ISDIR(found.st_mode):
                    if by_ctime and found.st_ctime > facts.arrived:
                        facts.arrived = found.st_ctime
                    if self._may_enter(look, directory, (trail, name), found, device):
                        subdirectories.append(name)
                    continue
                if name.startswith(names.SECRET_PREFIX):
                    look.may_hold_secrets = True
                if probe_files or stat.S_ISSOCK(found.st_mode):
                    self._probe(look, directory, (trail, name), found)
            return subdirectories

        try:
            tree.walk(look.place.fd, top, enter, visit)
        finally:
            if newest:
                facts.newest = spell(newest)


def _unsure(facts: Facts, path: str, error: OSError) -> None:
    facts.holds["unsure"] = {"detail": f"{escape(path)} could not be checked ({error.strerror})", "path": escape(path)}
