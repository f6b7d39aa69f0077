"""The one door for deleting. Whoever asks, `cleaning` takes the lock, checks the config, records the user's
locations and surveys. The `Cleanup` that it gives judges, looks again, acts, and keeps the account.
"""

import collections
import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import NamedTuple

from hermesd_tmp import names
from hermesd_tmp.cache.folders import OpenFolder
from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.trash import Batch, Item, Mark
from hermesd_tmp.errors import Error
from hermesd_tmp.events import Topic
from hermesd_tmp.linux import disk, process, removal
from hermesd_tmp.linux.inodes import InodeMap
from hermesd_tmp.protocol import plain
from hermesd_tmp.prune.entry import Entry
from hermesd_tmp.prune.remove import Outcome, Remover
from hermesd_tmp.prune.scan import Scope, Survey, surveying
from hermesd_tmp.prune.staging import Staging
from hermesd_tmp.prune.trim import LOG_SHIELDS, trim
from hermesd_tmp.prune.verdict import UNSAVED_UNDO, Reason, why_spared
from hermesd_tmp.quantities import MIB, format_duration, format_size
from hermesd_tmp.state.ledger import Action, Incident, Record
from hermesd_tmp.state.origins import Origin
from hermesd_tmp.text import escape, printable, shell_word, shown

LISTED = 1000  # removals that are logged and listed one by one
FAILURES = "failures"  # in the ledger: what the last sweep could not remove, and why
_ERRORS_LISTED = 100
_ALONE = 4  # fewer processes than this are a command and whatever started it
_SETTINGS_CHECK = 0.05


class Actor(StrEnum):
    TIMER = auto()  # only this one fills the trash, but for what is spared
    PRUNE = auto()
    PRESSURE = auto()
    BUDGET = auto()
    LEAK = auto()
    RELEASE = auto()
    RM = auto()
    ADOPT = auto()


_REASONS = {
    Actor.PRESSURE: Reason.PRESSURE,
    Actor.BUDGET: Reason.BUDGET,
    Actor.LEAK: Reason.LEAK,
    Actor.RELEASE: Reason.RELEASED,
    Actor.RM: Reason.REQUESTED,
    Actor.ADOPT: Reason.ADOPTED,
}
_UNASKED = (Actor.TIMER, Actor.PRESSURE, Actor.BUDGET, Actor.LEAK)  # under `mode: watch` these only write down
_REGARDLESS_OF_AGE = (Actor.RELEASE, Actor.RM, Actor.ADOPT)
_WHY = {
    Reason.PRESSURE: ", because the disk is nearly full",
    Reason.BUDGET: ", because the cache is over max_size",
    Reason.LEAK: ", because it is one of a leak that is filling the disk",
    Reason.REQUESTED: ", as hermesd-tmp rm has asked",
}


class SettingsChanged(Exception):
    """The verdicts of this run no longer follow from the settings."""


class _Fate(NamedTuple):
    action: Action
    spared: str = ""
    undo: float = 0.0


@dataclass(slots=True)
class Removal:
    name: str
    kind: names.Kind
    bytes: int
    last_activity: float
    reason: Reason
    action: Action
    spared: str = ""  # why it was not deleted for good
    undo: float = 0.0  # for how long it can be restored


@dataclass(slots=True)
class Failure:
    name: str
    error: str


@dataclass(slots=True)
class Result:
    time: float
    dry_run: bool
    removed: int = 0
    removed_paths: int = 0
    freed_bytes: int = 0
    trashed_bytes: int = 0
    failed: int = 0
    complete: bool = True
    saw_nobody: bool = False  # it ran alone in a pid namespace
    seconds: float = 0.0
    kept: collections.Counter[Reason] = field(default_factory=collections.Counter)
    entries: list[Removal] = field(default_factory=list)
    purged_unsaved: list[str] = field(default_factory=list)  # from the trash
    errors: list[Failure] = field(default_factory=list)


@contextlib.contextmanager
def cleaning(home: Home, actor: Actor, scope: Scope, dry_run: bool = False) -> Iterator["Cleanup"]:
    """If the settings change meanwhile, the block ends early, with a result that is not `complete`."""
    with surveying(home, scope) as survey, contextlib.closing(Cleanup(home, actor, survey, dry_run)) as run:
        try:
            yield run
        except SettingsChanged:
            run.result.complete = False


class Cleanup:
    def __init__(self, home: Home, actor: Actor, survey: Survey, dry_run: bool) -> None:
        if problem := home.live.current().problem:
            raise problem
        if home.health.guest_of and actor is not Actor.RELEASE:
            raise Error(
                "not_managed", f"this profile shares the cache of {shown(home.health.guest_of)}", "prune that one"
            )
        self.is_watching = survey.settings.mode == "watch" and actor in _UNASKED
        dry_run = dry_run or self.is_watching
        self.home, self.survey, self.result = home, survey, Result(survey.now, dry_run)
        self.failures: dict[str, str] = {}  # by entry, or by its path in the trash or doomed/
        self._actor, self._dry_run = actor, dry_run
        self._staging = Staging(home)
        self._remover = Remover(home, survey, self._staging)
        self._has_records, self._random = False, os.urandom(2).hex()
        self._names_left = InodeMap()
        self._settings_due = time.monotonic() + _SETTINGS_CHECK

    def close(self) -> None:
        view = self.survey.processes.view
        is_alone = view.blind and process.pid_namespace() != process.OUTERMOST and len(process.pids()) < _ALONE
        self.result.saw_nobody = bool(self.result.removed) and is_alone
        self._remover.close()
        self._staging.close()
        if self.result.removed:
            self.home.inventory.publish()
        if self._has_records:
            self.home.store.ledger.flush()

    def remove(self, entries: list[Entry], for_good: bool = False) -> int:
        """Remove those of one folder's entries that nothing keeps. Returns how many went.

        A directory comes alone. With unsaved work, or if it may be in unseen use, it is spared: it is never evicted,
        and else goes to the trash.
        """
        survey, result, before, due = self.survey, self.result, self.result.removed, []
        for entry in entries:
            if (verdict := survey.judge(entry)).keep:
                result.kept[verdict.reason] += 1
            else:
                due.append(entry)
        if not due:
            return 0
        self._check_settings()
        has_undo = survey.settings.undo > 0 and not for_good
        mark, spared = self._sparing(due[0])
        if spared and self._actor in (Actor.PRESSURE, Actor.BUDGET, Actor.LEAK):
            return 0
        to_trash = has_undo and (bool(spared) or self._actor is Actor.TIMER)
        shared = {entry.stem: survey.unfreeable(entry) for entry in due if not to_trash and entry.size.bytes >= MIB}
        origins = {entry.stem: survey.origins.of(entry.facts.name) for entry in due if entry.opened.folder.key}
        outcomes: Sequence[Outcome | OSError] = [Outcome.TRASHED if to_trash else Outcome.DELETED] * len(due)
        if not self._dry_run:
            outcomes = self._remover.remove(due, to_trash, mark, spared)
        for entry, outcome in zip(due, outcomes, strict=True):
            if isinstance(outcome, OSError):
                self._fail(entry.facts.name, [outcome.strerror or str(outcome)])
            elif outcome is Outcome.KEPT:
                verdict = survey.judge(entry)
                result.kept[verdict.reason if verdict.keep else Reason.ACTIVE] += 1
            elif outcome is not Outcome.VANISHED:
                action = Action.TRASHED if outcome is Outcome.TRASHED else Action.DELETED
                fate = _Fate(action, spared, self.undo_for(mark)) if action is Action.TRASHED else _Fate(action)
                self._account(entry, fate, shared.get(entry.stem, 0), origins.get(entry.stem, Origin()))
        return result.removed - before

    def adopt(self, entry: Entry) -> None:
        """Move an expired entry from outside the cache into the trash: a copy first, and then the usual removal."""
        home, before = self.home, self.result.freed_bytes
        mark, action = self._sparing(entry)[0], Action.DELETED
        cache = home.caches.current
        below = home.store.trash.new_batch(cache.folder, self.survey.now, mark, self._random)
        batch = f"{cache.places[0]}/{below}"
        try:
            if self.survey.settings.undo and self._staging.copy(entry, cache.places[0], below):
                action = Action.TRASHED
        except OSError as error:
            self._fail(entry.facts.name, [error.strerror or str(error)])
        else:
            if self.remove([entry], for_good=True):
                if action is Action.TRASHED:
                    self.result.freed_bytes = before
                    self.result.trashed_bytes += entry.size.bytes
                idle = self.survey.now - entry.facts.modified
                facts = entry.facts.kind, action, Reason.ADOPTED, self._actor, entry.size.bytes, idle
                self._write_down(Record(self.survey.now, cache.prefix + entry.stem, *facts))
                return
            if entry.facts.name in self.failures:
                return  # part of it may have gone, so the copy stays
        for member in entry.members:
            self._staging.discard(f"{batch}/{member}")

    def remove_if_empty(self, opened: OpenFolder) -> Entry | None:
        """A directory of a shared folder is judged as an entry would be. Returns it if it is empty and has to stay."""
        with contextlib.suppress(OSError):
            # Hermes counts on its results folder being there.
            if opened.folder.is_results or os.listdir(opened.fd) or not (entry := self.survey.whole(opened)):
                return None
            if self.survey.judge(entry).keep:
                return entry
            self._check_settings()
            if not self._dry_run:
                self._remover.remove_empty(opened, entry)
        return None

    def undo_for(self, mark: Mark) -> float:
        undo = self.survey.settings.undo
        return max(undo, UNSAVED_UNDO) if mark is Mark.UNSAVED and undo else undo

    def trim(self, item: Item) -> bool:
        """Free the middle of a log, unless something shields it. Raises OSError where that cannot be done."""
        self._check_settings()
        entry = self.survey.holds_on(item.name)
        if entry is None or entry.facts.holds.keys() & LOG_SHIELDS:
            return False
        below = item.file.removeprefix(f"{os.path.realpath(entry.opened.path)}/")
        if below.partition("/")[0] not in entry.members:
            return False
        above = [below[:end] for end, char in enumerate(below) if char == "/"]
        if any(disk.exists(entry.opened.fd, f"{directory}/{names.KEEP_MARKER}") for directory in above):
            return False
        return trim(entry.opened.fd, below, self.survey.settings.log_tail, item.bytes, self._dry_run)

    def purge_batch(self, batch: Batch) -> None:
        self._check_settings()
        items = self.home.store.trash.items_in(batch, self._names_left)
        if self._dry_run or not self._fail(batch.path, self._staging.discard(batch.path)):
            self.result.freed_bytes += sum(item.bytes for item in items)
            self.result.purged_unsaved += [escape(item.name) for item in items if batch.mark is Mark.UNSAVED]

    def purge_item(self, item: Item) -> bool:
        """Delete one entry from the trash ahead of its time."""
        self._check_settings()
        if self.is_watching:
            self._would_remove(item.name, item.bytes, "it is in the trash, and room was needed")
            return True
        paths = [f"{item.batch}/{member}" for member in names.possible_members(names.split(item.name)[1])]
        if self._fail(item.name, [failure for path in paths for failure in self._staging.discard(path)]):
            return False
        removal.remove_if_empty(item.batch)
        self.record(item, Action.PURGED)
        return True

    def finish_interrupted(self, folder: int | None = None, leftovers: list[str] | None = None) -> None:
        """Delete what an earlier run had set aside: in a folder, or else in doomed/."""
        if self._dry_run:
            return
        if folder is None:
            for path, failures in self._staging.empty():
                self._fail(path, failures)
        else:
            for name in leftovers or ():
                self._fail(name, removal.remove(folder, name, self.home.runtime.heartbeat))

    def record(self, item: Item, action: Action) -> None:
        kind = names.Kind.JOB if action is Action.TRIMMED and "hermes_bg_" in item.name else ""
        reason = _REASONS[self._actor]
        origin = self.survey.origins.of(item.name) if action is Action.TRIMMED else Origin()
        self._write_down(Record(self.survey.now, item.name, kind, action, reason, self._actor, item.bytes, 0, origin))

    def _sparing(self, entry: Entry) -> tuple[Mark, str]:
        """Its mark for the trash, and why it is spared. Whoever names an entry wants its room, so that gets no mark."""
        if self._actor is Actor.RELEASE or not entry.has_directory:
            return Mark.NONE, ""
        unsaved, unseen = self.survey.unsaved_work(entry), self.survey.unseen_use(entry)
        mark = Mark.UNSAVED if unsaved else Mark.UNSEEN if unseen and self._actor is not Actor.RM else Mark.NONE
        why = why_spared(unsaved, unseen)
        return mark, f"{why} (a low disk takes it from the trash sooner)" if why and not mark else why

    def _would_remove(self, name: str, size: int, cause: str) -> None:
        now, end = self.survey.now, "it would have been removed"
        incident = Incident("removal", now, self.home.caches.path_of(name), cause, now, end, bytes=size, dry_run=True)
        if self.home.top.store.ledger.note(incident):
            self.home.emit(Topic.WOULD_ACT, f"Would remove {shown(name)}: {cause}", path=escape(incident.path))

    def _write_down(self, record: Record) -> None:
        self.home.store.ledger.record(record)
        self._has_records = True

    def _check_settings(self) -> None:
        if time.monotonic() >= self._settings_due:
            current = self.home.live.current()
            if current.problem:
                raise current.problem
            if current.settings != self.survey.settings:
                raise SettingsChanged
            self.home.record_locations(None)
            self._settings_due = time.monotonic() + _SETTINGS_CHECK

    def _fail(self, name: str, failures: list[str]) -> bool:
        self.result.failed += bool(failures)
        if failures and (len(self.failures) < _ERRORS_LISTED or self._actor is Actor.ADOPT):
            self.failures[name] = printable("; ".join(failures))
        if failures and len(self.result.errors) < _ERRORS_LISTED:
            self.result.errors.append(Failure(escape(name), cause := printable("; ".join(failures))))
            message = f"Could not remove {shown(name)}: {cause}; the next sweep tries again"
            self.home.emit(Topic.REMOVE_FAILED, message, name=escape(name))
        return bool(failures)

    def _account(self, entry: Entry, fate: _Fate, shared: int, origin: Origin) -> None:
        facts, size, result, action = entry.facts, entry.size.bytes, self.result, fate.action
        name, idle = escape(facts.name), result.time - max(facts.modified, facts.arrived, facts.held)
        reason = Reason.EXPIRED
        if self._actor in _REGARDLESS_OF_AGE or (self._actor in _REASONS and idle < self.survey.settings.max_age):
            reason = _REASONS[self._actor]
        result.removed += 1
        result.removed_paths += len(entry.members)
        if action is Action.TRASHED:
            result.trashed_bytes += size
        else:
            result.freed_bytes += max(entry.size.freed(self._names_left) - shared, 0)
        if result.removed <= LISTED:
            result.entries.append(Removal(name, facts.kind, size, result.time - idle, reason, *fate))
        if self.is_watching and result.removed <= LISTED:
            self._would_remove(facts.name, size, f"idle for {format_duration(idle)}{_WHY.get(reason, '')}")
        if self._dry_run or not entry.opened.folder.key:
            return
        self._write_down(Record(result.time, facts.name, facts.kind, action, reason, self._actor, size, idle, origin))
        self.home.inventory.drop(facts.name)
        message = ""
        if result.removed <= LISTED and reason is not Reason.RELEASED:
            message = f"Removed {printable(name)} ({facts.kind}, {format_size(size)}), idle for {format_duration(idle)}"
            message += _WHY.get(reason, "")
            if action is Action.TRASHED:
                message += f"; {fate.spared}" if fate.spared else ""
                message += f"; it can be restored for {format_duration(fate.undo)}: "
                message += f"{self.home.command('restore')} {shell_word(name)}"
        fields = {"name": name, "kind": facts.kind, "reason": reason, "action": action, "actor": self._actor}
        self.home.emit(
            Topic.ENTRY_REMOVED,
            message,
            bytes=size,
            idle_seconds=int(idle),
            **fields,
            **plain(origin) if origin else {},
        )
