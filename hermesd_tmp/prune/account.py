"""What a cleanup has done: its result, its rows in the ledger, and its messages."""

import collections
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Any, NamedTuple

from hermesd_tmp import names
from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.trash import Item
from hermesd_tmp.events import Topic
from hermesd_tmp.linux.inodes import InodeMap
from hermesd_tmp.protocol import plain
from hermesd_tmp.prune.entry import Entry
from hermesd_tmp.prune.scan import Survey
from hermesd_tmp.prune.verdict import Reason
from hermesd_tmp.quantities import format_duration, format_size
from hermesd_tmp.state.ledger import Action, Incident, Record
from hermesd_tmp.state.origins import Origin
from hermesd_tmp.text import escape, printable, shell_word, shown

LISTED = 1000  # removals that are logged and listed one by one
FAILURES = "failures"  # in the ledger: what the last sweep could not remove, and why
_ERRORS_LISTED = 100


class Actor(StrEnum):
    TIMER = auto()  # only this one fills the trash, but for what is spared
    PRUNE = auto()
    PRESSURE = auto()
    BUDGET = auto()
    LEAK = auto()
    RELEASE = auto()
    RM = auto()
    ADOPT = auto()
    CLEAN = auto()


_REASONS = {
    Actor.PRESSURE: Reason.PRESSURE,
    Actor.BUDGET: Reason.BUDGET,
    Actor.LEAK: Reason.LEAK,
    Actor.RELEASE: Reason.RELEASED,
    Actor.RM: Reason.REQUESTED,
    Actor.ADOPT: Reason.ADOPTED,
    Actor.CLEAN: Reason.CLEANED,
}
_UNASKED = (Actor.TIMER, Actor.PRESSURE, Actor.BUDGET, Actor.LEAK)  # under `mode: watch` these only write down
_REGARDLESS_OF_AGE = (Actor.RELEASE, Actor.RM, Actor.ADOPT, Actor.CLEAN)
_WHY = {
    Reason.PRESSURE: ", because the disk is nearly full",
    Reason.BUDGET: ", because the cache is over max_size",
    Reason.LEAK: ", because it is one of a leak that is filling the disk",
    Reason.REQUESTED: ", as hermesd-tmp rm has asked",
    Reason.CLEANED: ", as hermesd-tmp clean has asked",
}


class Fate(NamedTuple):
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
    retained: list[Any] = field(default_factory=list)  # the outcome of each rule of `retain`

    def add(self, other: "Result") -> None:
        for name in ("removed", "removed_paths", "freed_bytes", "trashed_bytes", "failed", "kept", "errors"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.entries = (self.entries + other.entries)[:LISTED]
        self.complete &= other.complete


class Account:
    def __init__(self, home: Home, actor: Actor, survey: Survey, dry_run: bool) -> None:
        self.is_watching = survey.settings.mode == "watch" and actor in _UNASKED
        self.result = Result(survey.now, dry_run or self.is_watching)
        self.failures: dict[str, str] = {}  # by entry, or by its path in the trash or doomed/
        self.names_left = InodeMap()  # of hard links, some of whose names have gone
        self._home, self._actor, self._survey = home, actor, survey
        self._has_records = False

    def close(self) -> None:
        if self.result.removed:
            self._home.inventory.publish()
        if self._has_records:
            self._home.store.ledger.flush()

    def adopted(self, entry: Entry, action: Action, freed: int) -> None:
        """It has been counted as removed, with `freed` bytes. But its copy may be in the trash."""
        if action is Action.TRASHED:
            self.result.freed_bytes -= freed
            self.result.trashed_bytes += entry.size.bytes
        now, name = self._survey.now, self._home.caches.current.prefix + entry.stem
        idle = now - entry.facts.modified
        size = entry.size.bytes
        self._write_down(Record(now, name, entry.facts.kind, action, Reason.ADOPTED, self._actor, size, idle))

    def record(self, item: Item, action: Action) -> None:
        kind = names.Kind.JOB if action is Action.TRIMMED and "hermes_bg_" in item.name else ""
        reason = _REASONS[self._actor]
        origin = self._survey.origins.of(item.name) if action is Action.TRIMMED else Origin()
        self._write_down(Record(self._survey.now, item.name, kind, action, reason, self._actor, item.bytes, 0, origin))

    def would_remove(self, name: str, size: int, cause: str) -> None:
        now, end = self._survey.now, "it would have been removed"
        incident = Incident("removal", now, self._home.caches.path_of(name), cause, now, end, bytes=size, dry_run=True)
        if self._home.top.store.ledger.note(incident):
            self._home.emit(Topic.WOULD_ACT, f"Would remove {shown(name)}: {cause}", path=escape(incident.path))

    def _write_down(self, record: Record) -> None:
        self._home.store.ledger.record(record)
        self._has_records = True

    def fail(self, name: str, failures: list[str]) -> bool:
        self.result.failed += bool(failures)
        if failures and (len(self.failures) < _ERRORS_LISTED or self._actor is Actor.ADOPT):
            self.failures[name] = printable("; ".join(failures))
        if failures and len(self.result.errors) < _ERRORS_LISTED:
            self.result.errors.append(Failure(escape(name), cause := printable("; ".join(failures))))
            message = f"Could not remove {shown(name)}: {cause}; the next sweep tries again"
            self._home.emit(Topic.REMOVE_FAILED, message, name=escape(name))
        return bool(failures)

    def removed(self, entry: Entry, fate: Fate, shared: int, origin: Origin) -> None:
        facts, size, result, action = entry.facts, entry.size.bytes, self.result, fate.action
        name, idle = escape(facts.name), result.time - max(facts.modified, facts.arrived, facts.held)
        reason = Reason.EXPIRED
        if self._actor in _REGARDLESS_OF_AGE or (self._actor in _REASONS and idle < self._survey.settings.max_age):
            reason = _REASONS[self._actor]
        result.removed += 1
        result.removed_paths += len(entry.members)
        if action is Action.TRASHED:
            result.trashed_bytes += size
        else:
            result.freed_bytes += max(entry.size.freed(self.names_left) - shared, 0)
        if result.removed <= LISTED:
            result.entries.append(Removal(name, facts.kind, size, result.time - idle, reason, *fate))
        if self.is_watching and result.removed <= LISTED:
            self.would_remove(facts.name, size, f"idle for {format_duration(idle)}{_WHY.get(reason, '')}")
        if result.dry_run or (not entry.opened.folder.root and self._actor in (Actor.RELEASE, Actor.ADOPT)):
            return
        self._write_down(Record(result.time, facts.name, facts.kind, action, reason, self._actor, size, idle, origin))
        self._home.inventory.drop(facts.name)
        message = ""
        if result.removed <= LISTED and reason is not Reason.RELEASED:
            message = f"Removed {printable(name)} ({facts.kind}, {format_size(size)}), idle for {format_duration(idle)}"
            message += _WHY.get(reason, "")
            if action is Action.TRASHED:
                message += f"; {fate.spared}" if fate.spared else ""
                message += f"; it can be restored for {format_duration(fate.undo)}: "
                message += f"{self._home.command('restore')} {shell_word(name)}"
        fields = {"name": name, "kind": facts.kind, "reason": reason, "action": action, "actor": self._actor}
        made = plain(origin) if origin else {}
        self._home.emit(Topic.ENTRY_REMOVED, message, bytes=size, idle_seconds=int(idle), **fields, **made)
