"""The facts about entries, from the disk, the kernel and the ledger. A survey changes no entry.

It asks no more than the verdict needs: an entry is read only until its first fresh mtime or its first hold.
A `thorough` survey, for people, reads everything and names a hold even on an entry that is active anyway.

Entries that are only files are looked at in small batches, one step for all of them at a time. Python that
alternates with system calls runs on cold processor caches, at a third of its speed.
"""

import contextlib
import math
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from hermesd_tmp import names
from hermesd_tmp.cache.folders import Folders, OpenFolder
from hermesd_tmp.cache.home import Env, Home
from hermesd_tmp.cache.roots import Root, open_folders
from hermesd_tmp.cache.store import CLEANUP_PATIENCE
from hermesd_tmp.cache.trash import Item
from hermesd_tmp.linux import disk, extents, mounts, probes, process, tree
from hermesd_tmp.linux.inodes import InodeMap
from hermesd_tmp.linux.uses import Use
from hermesd_tmp.names import Kind
from hermesd_tmp.prune.checkouts import Checkouts
from hermesd_tmp.prune.contents import Contents
from hermesd_tmp.prune.entry import Entry
from hermesd_tmp.prune.holds import KEEP_MARKER_EVIDENCE, Holds
from hermesd_tmp.prune.origins import Origins
from hermesd_tmp.prune.processes import Processes
from hermesd_tmp.prune.times import Times
from hermesd_tmp.prune.verdict import WARM_AFTER, Evidence, Facts, Reason, Verdict, judge
from hermesd_tmp.settings.values import Settings
from hermesd_tmp.text import escape

BATCH = 32  # removing this many jobs holds the entry lock for about 2 ms
_JOB = names.LOG | names.EXIT | names.PID
_LOCK = ".lock"  # pytest marks the directory of a run with its pid in this file, and keeps nothing open
_START_SLACK = 1.0  # file times and process start times are both coarse
_REMOTE = OSError("a mount point that an lstat could hang on")

_Stats = dict[str, os.stat_result | OSError]


@dataclass(frozen=True, slots=True)
class Scope:
    """Who asks, and about what. None stands for the settings."""

    asker: int = 0  # a pid, or 0
    env: Env = None  # the asker's, which may name a location in the cache
    max_age: float | None = None
    age_by: str | None = None
    roots: Sequence[Root] | None = None
    before: float = math.inf  # what has been active since counts as active, whatever max_age is
    thorough: bool = False
    patience: float = CLEANUP_PATIENCE  # for another process that is at work
    is_owner: bool = False  # the asker's own uses do not count
    is_beside: bool = False  # it runs beside whoever has the cleanup lock, so it may only trim
    heeds_pauses: bool = True  # else what a paused job holds counts as free, for advice that ends the job first


@contextlib.contextmanager
def surveying(home: Home, scope: Scope) -> Iterator["Survey"]:
    with contextlib.nullcontext() if scope.is_beside else home.store.cleanup_lock(scope.patience):
        if not scope.is_beside:
            home.store.migrate()
        home.record_locations(scope.env)
        roots = home.caches.managed() if scope.roots is None else scope.roots
        settings = home.settings
        with open_folders(roots, settings.shared_folders) as folders:
            survey = Survey(home, scope, settings, roots, folders)
            with contextlib.closing(survey.checkouts):
                yield survey


class Survey:
    def __init__(self, home: Home, scope: Scope, settings: Settings, roots: Sequence[Root], folders: Folders) -> None:
        self.now, self.settings, self.folders = home.runtime.clock(), settings, folders
        self.max_age = max(settings.max_age if scope.max_age is None else scope.max_age, self.now - scope.before)
        self.times = Times(home.store.ledger.notes(), self.now)
        self.holds = Holds(home, self.now, self.times, scope.heeds_pauses)
        askers = process.lineage(scope.asker)
        self.processes = Processes(roots, home.runtime, askers, scope.is_owner, scope.asker)
        self.origins = Origins(home)
        self.checkouts = Checkouts(home.runtime.heartbeat)
        self.plainly_active = 0
        self._runtime, self._age_by, self._thorough = home.runtime, scope.age_by or self.settings.age_by, scope.thorough
        self._caches = home.caches
        self._can_share: dict[str, bool] = {}
        self._boot_time = home.store.boot_time()
        self._cutoff = self.now - self.max_age
        self._warm = self.now - WARM_AFTER
        self.holds.names.update(self.times.notes)
        self._contents = Contents(
            self.processes, self.times, self._cutoff, scope.thorough, home.runtime.run_urgent_work
        )

    def judge(self, entry: Entry) -> Verdict:
        return judge(entry.facts, self.max_age, self.now)

    def entry(self, name: str) -> Entry | None:
        """The facts about one entry, with all the uses that /proc shows, or None if it is not there."""
        return self._one(*found) if (found := self.folders.holding(name)) else None

    def holds_on(self, name: str) -> Entry | None:
        """The entry with its pins, leases and mounts as they are now. Neither it nor any process is read."""
        if not (found := self.folders.holding(name)):
            return None
        self.processes.read_mounts()
        for entry in (entries := self._at_the_top(found[0], {found[1]: names.possible_members(found[1])})):
            self._add_mount(entry)
        self.holds.add_to(entries, latest=True)
        return next(iter(entries), None)

    def whole(self, opened: OpenFolder) -> Entry | None:
        """The facts about a directory of a shared folder, as if it were one entry. It must not be removed as one."""
        return self._one(opened.parent, opened.name) if opened.parent else None

    def unsaved_work(self, entry: Entry) -> str:
        """What a checkout in it has that is nowhere else, or nothing. The entry has been read to its end."""
        paths = ("/".join([entry.opened.path, *tree.names_in(trail)]) for trail in entry.checkouts)
        managed = [root.real_path for root in self._caches.roots.values()] if entry.checkouts else []
        return next(filter(None, (self.checkouts.unsaved_work(path, managed) for path in paths)), "")

    def unseen_use(self, entry: Entry) -> str:
        """Who may be working in it unseen, or nothing. A file's use is seen whoever has it."""
        return self.processes.fresh().hidden() if entry.has_directory else ""

    def unfreeable(self, entry: Entry) -> int:
        """Of an entry that nothing holds: the bytes that deleting it would not give back."""
        if (path := entry.opened.path) not in self._can_share:
            self._can_share[path] = mounts.mount_at(path).type in extents.CAN_SHARE
        members = entry.members if self._can_share[path] else ()
        with contextlib.suppress(FileNotFoundError):
            return sum(extents.unfreeable(entry.opened.fd, member, self._runtime.heartbeat) for member in members)
        return 0

    def item_of(self, entry: Entry, names_left: InodeMap, measure_sharing: bool = True) -> Item:
        """What removing an entry that nothing holds would free, after those that `names_left` has seen."""
        size, shared = entry.size.freed(names_left), self.unfreeable(entry) if measure_sharing else 0
        since = self.judge(entry).last_activity
        return Item(entry.facts.name, since, max(size - shared, 0), entry.size.inodes, shared=shared)

    def entries(self, top: OpenFolder | None = None, wanted: Callable[[str], bool] | None = None) -> Iterator[Entry]:
        """All of them, or those in and below one folder, or those with names that are wanted."""
        for opened, listing in (top or self.folders).walk():
            prefix, listed = opened.folder.prefix, listing.entries
            listed = {stem: mask for stem, mask in listed.items() if wanted(prefix + stem)} if wanted else listed
            for batch in self.batches(opened, listed):
                yield from batch

    def batches(self, opened: OpenFolder, entries: dict[str, int]) -> Iterator[list[Entry]]:
        """The entries, each read just before it is yielded. A directory comes alone."""
        batch: dict[str, list[str]] = {}
        for stem, mask, is_small in self._to_examine(opened, entries):
            # A job may have ended since the listing, so all of its members are tried.
            members = names.members(stem, mask | _JOB) if mask & _JOB else names.possible_members(stem)
            if is_small:
                batch[stem] = members
                if len(batch) < BATCH:
                    continue
                due, batch = batch, {}
            else:
                due = {stem: members}
            self._runtime.run_urgent_work()
            yield self._examine(opened, due)
        yield self._examine(opened, batch)

    def add_uses(self, surveyed: list[Entry]) -> None:
        """Add the holds that /proc shows now."""
        processes = self.processes.fresh()
        for entry in surveyed:
            facts, folder = entry.facts, entry.opened.folder
            if processes.failure:
                facts.holds[Reason.UNSURE] = Evidence(processes.failure)
            if use := processes.uses.get(facts.name) or processes.uses_inside.get(facts.name):
                entry.in_use(use)
            if folder.below:
                self._add_use_of_folder(entry)
            if processes.mounts:
                self._add_mount(entry)

    def _add_mount(self, entry: Entry) -> None:
        for point in filter(None, map(self.processes.mounts.get, (entry.facts.name, *entry.opened.folder.names))):
            evidence = Evidence(f"it is part of the mount at {escape(point)}", escape(point))
            entry.facts.holds.setdefault(Reason.MOUNT, evidence)

    def _add_use_of_folder(self, entry: Entry) -> None:
        if use := self.processes.use_of(entry.opened.folder):
            entry.in_use(use)
            return
        try:
            for each in entry.opened.upwards():
                if not each.folder.is_results and probes.is_locked(each.fd):
                    entry.in_use(Use(0, "flock", each.folder.prefix[:-1]))
        except OSError as error:
            entry.unsure(entry.opened.folder.prefix[:-1], error)

    def _one(self, opened: OpenFolder, stem: str) -> Entry | None:
        self.add_uses(found := self._examine(opened, {stem: names.possible_members(stem)}))
        return next(iter(found), None)

    def _to_examine(self, opened: OpenFolder, entries: dict[str, int]) -> Iterator[tuple[str, int, bool]]:
        """Stem, member mask, and whether it is known to be only files.

        Unless thorough, an entry that one lstat shows to be active, and that needs no keeping warm, is only
        counted in `plainly_active`. That is most of them, so this loop sets the speed of a sweep.
        """
        try:
            fd, prefix, run_urgent_work = opened.fd, opened.folder.prefix, self._runtime.run_urgent_work
        except FileNotFoundError:
            return
        cutoff, warm, unbelievable = self._cutoff, self._warm, self.times.limit
        self.holds.read_pins()
        held, is_shared = self.holds.names, opened.parent is not None
        if remote := mounts.remote_among(fd, entries):
            held = held | {prefix + stem for stem in remote}
        shortcut = not self._thorough and not self.holds.may_cover(opened)
        processes: Processes | None = None
        for count, (stem, mask) in enumerate(entries.items()):
            if not (shortcut and (mask == _JOB or mask == names.PLAIN) and prefix + stem not in held):
                yield stem, mask, not mask & names.PLAIN
                continue
            if not count & 255:
                run_urgent_work()
            try:
                found = os.lstat(stem + ".log" if mask == _JOB else stem, dir_fd=opened.fd if is_shared else fd)
            except OSError:
                yield stem, mask, False
                continue
            is_file = stat.S_ISREG(found.st_mode)
            if cutoff < found.st_mtime < unbelievable:
                if not (is_plain := found.st_mtime > warm) and is_file:
                    processes = processes or self.processes.fresh()
                    is_plain = prefix + stem not in processes.uses and not processes.view.confined
                    if is_shared and processes.use_of(opened.folder):
                        is_plain = False
                if is_plain:
                    self.plainly_active += 1
                    continue
            yield stem, mask, is_file

    def _at_the_top(self, opened: OpenFolder, entries: dict[str, list[str]]) -> list[Entry]:
        wanted = [member for members in entries.values() for member in members]
        try:
            fd = opened.fd
        except FileNotFoundError:
            return []
        stats: _Stats = dict.fromkeys(mounts.remote_among(fd, wanted), _REMOTE)
        for member in wanted:
            try:
                stats[member] = stats.get(member) or os.lstat(member, dir_fd=fd)
            except OSError as error:
                stats[member] = error.with_traceback(None)
        return [entry for stem, members in entries.items() if (entry := self._from_stats(opened, stem, members, stats))]

    def _examine(self, opened: OpenFolder, entries: dict[str, list[str]]) -> list[Entry]:
        self.holds.add_to(surveyed := self._at_the_top(opened, entries))
        stale = [entry for entry in surveyed if self._is_in_question(entry)]
        if stale:
            self.add_uses(stale)
        for entry in stale:
            facts = entry.facts
            is_idle = facts.modified <= self._cutoff and facts.held <= self._cutoff
            if self._thorough or (not facts.holds and (is_idle or self.processes.view.confined)):
                self._contents.read(entry, by_ctime=facts.arrived > 0)
        return surveyed

    def _from_stats(self, opened: OpenFolder, stem: str, members: list[str], stats: _Stats) -> Entry | None:
        facts = Facts(opened.folder.prefix + stem, Kind.FILE, 0.0, stem, 0.0, 0.0, {})
        entry = Entry(opened, stem, facts, {}, [], tree.Size())
        limit, note = self.times.limit, self.times.notes.get(facts.name)
        for member in members:
            found = stats[member]
            if not isinstance(found, OSError):
                entry.members[member] = found
                modified, changed = found.st_mtime, found.st_ctime
                if modified >= limit or changed >= limit or note:
                    modified, changed = self.times.of(facts.name, found)
                if member == stem and self._age_by == "auto" and not names.is_hermes_own(opened.folder, stem):
                    facts.arrived = max(changed, self._moved_in(opened, facts.name)) if opened.parent else changed
                if modified > facts.modified:
                    facts.modified, facts.newest = modified, member
                if stat.S_ISDIR(found.st_mode):
                    entry.has_directory = True
            elif isinstance(found, FileNotFoundError):
                entry.absent.append(member)
            elif found is _REMOTE:
                point = escape(f"{opened.path}/{member}")
                facts.holds[Reason.MOUNT] = Evidence(f"it is part of the mount at {point}", point)
                facts.modified, facts.kind = self.now, Kind.DIRECTORY
                return entry
            else:
                entry.unsure(member, found)
        if not entry.members and not facts.holds:
            return None
        entry.size.add(entry.members.values())
        is_job = len(entry.members) > (stem in entry.members)
        facts.kind = names.kind_of(opened.folder, stem, _JOB if is_job else names.PLAIN, entry.has_directory)
        return entry

    def _moved_in(self, opened: OpenFolder, name: str) -> float:
        """When a directory above an entry was moved here, which leaves the entry's own ctime alone; or 0.

        A new child sets both times of a directory, and a move only the ctime. The shared folder itself is left out:
        a program that sets its mode at every start would keep all its runs for ever.
        """
        inner = [each.found for each in opened.upwards()][:-1]
        moved = max((found.st_ctime for found in inner if found.st_ctime > found.st_mtime + _START_SLACK), default=0.0)
        return self.times.believed(name, moved)

    def _is_in_question(self, entry: Entry) -> bool:
        """Add the holds that the entry's own files give. True if the kernel has to be asked as well."""
        facts = entry.facts
        is_stale = self._thorough or facts.modified <= self._warm or max(facts.modified, facts.held) <= self._cutoff
        try:
            if entry.absent and f"{entry.stem}.exit" in entry.absent:
                self._check_running(entry, f"{entry.stem}.pid", entry.members.get(f"{entry.stem}.pid"))
            if is_stale and entry.has_directory and disk.exists(entry.opened.fd, f"{entry.stem}/{names.KEEP_MARKER}"):
                facts.holds[Reason.PINNED] = KEEP_MARKER_EVIDENCE
            if is_stale and entry.has_directory and disk.exists(entry.opened.fd, lock := f"{entry.stem}/{_LOCK}"):
                with contextlib.suppress(FileNotFoundError):
                    self._check_running(entry, lock, os.lstat(lock, dir_fd=entry.opened.fd))
        except OSError as error:
            if not (entry.has_directory and isinstance(error, PermissionError)):  # a closed directory is no cause
                entry.unsure(entry.stem, error)
        return self._thorough or (is_stale and not facts.holds)

    def _check_running(self, entry: Entry, name: str, file: os.stat_result | None) -> None:
        if file is None or not stat.S_ISREG(file.st_mode):
            return
        pid = probes.read_number(entry.opened.fd, name, self.processes.own_locks.get(file.st_ino))
        found = process.find(pid) if pid and pid > 1 else None
        if found is None or found.is_kernel or not process.is_ours(found.pid):
            return
        # A process that started after the file was written has only inherited the number.
        if self._boot_time + found.started_after_boot <= file.st_ctime + _START_SLACK:
            command = process.command_of(found.pid)
            detail = f"its job is running (pid {pid}, {command})"
            entry.facts.holds[Reason.RUNNING] = Evidence(detail, pid=pid, command=command)
