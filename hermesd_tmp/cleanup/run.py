"""A run of removals, and the account of it: the result, the history and the log."""

import collections
import contextlib
import time
from collections.abc import Iterator
from typing import Any

from hermesd_tmp.cache.home import Store
from hermesd_tmp.cleanup.remove import Remover
from hermesd_tmp.cleanup.staging import Staging
from hermesd_tmp.rules.policy import Settings
from hermesd_tmp.rules.text import escape, printable, shown
from hermesd_tmp.rules.units import format_duration, format_size
from hermesd_tmp.state.ledger import Event
from hermesd_tmp.survey.entry import Entry
from hermesd_tmp.survey.scan import Survey

LISTED = 1000  # removals that are logged and listed one by one
_ERRORS_LISTED = 100
_BULK = 200  # from here on, the watcher's events cost more than the removals behind them
_SETTINGS_CHECK = 0.05
_WHY = {
    "expired": "",
    "pressure": ", because the disk is nearly full",
    "budget": ", because the cache is over max_size",
}


class SettingsChanged(Exception):
    """The verdicts of this run no longer follow from the settings."""


class Cleanup:
    def __init__(self, store: Store, settings: Settings, survey: Survey, actor: str, dry_run: bool) -> None:
        self.staging = Staging(store)
        self.remover = Remover(store, survey, self.staging)
        self.removed = self.paths = self.freed = self.trashed = self.failed = 0
        self.kept: collections.Counter[str] = collections.Counter()
        self.entries: list[dict[str, Any]] = []
        self.errors: list[dict[str, str]] = []
        self.names_left: dict[int, int] = {}
        self._store, self._settings, self._survey = store, settings, survey
        self._actor, self._dry_run = actor, dry_run
        self._settings_due = 0.0

    def take(self, surveyed: list[Entry], reason: str, to_trash: bool) -> int:
        """Remove entries of one folder that have been judged to go. Returns how many went."""
        self.check_settings()
        before = self.removed
        outcomes: list[str | OSError] = ["deleted"] * len(surveyed)
        if not self._dry_run:
            outcomes = self.remover.remove(surveyed, to_trash)
        for entry, outcome in zip(surveyed, outcomes, strict=True):
            if isinstance(outcome, OSError):
                self.fail(entry.facts.name, outcome.strerror or str(outcome))
            elif outcome == "kept":
                verdict = self._survey.judge(entry)
                self.kept[verdict.reason if verdict.keep else "active"] += 1
            elif outcome != "vanished":
                self._account(entry, outcome, reason)
        return self.removed - before

    def check_settings(self) -> None:
        if time.monotonic() >= self._settings_due:
            if self._store.settings_for_removal() != self._settings:
                raise SettingsChanged
            self._settings_due = time.monotonic() + _SETTINGS_CHECK

    def fail(self, name: str, cause: str) -> None:
        self.failed += 1
        if len(self.errors) < _ERRORS_LISTED:
            self.errors.append({"name": escape(name), "error": printable(cause)})
            message = f"Could not remove {shown(name)}: {printable(cause)}; the next sweep tries again"
            self._store.report("remove.failed", message, entry=shown(name))

    def _account(self, entry: Entry, action: str, reason: str) -> None:
        facts, size, now = entry.facts, entry.size.bytes, self._survey.now
        idle = now - max(facts.modified, facts.arrived, facts.held)
        self.removed += 1
        self.paths += len(entry.members)
        if action == "trashed":
            self.trashed += size
        else:
            self.freed += entry.size.freed(self.names_left)
        if self.removed <= LISTED:
            row = {"name": escape(facts.name), "kind": facts.kind, "bytes": size, "last_activity": now - idle}
            self.entries.append(row | {"reason": reason})
        if self._dry_run:
            return
        if self.removed == _BULK:
            self._store.host.bulk(self._store.home)
        self._store.ledger.record(Event(now, facts.name, facts.kind, action, reason, self._actor, size, idle))
        self._store.inventory.drop(facts.name, reason)
        if self.removed <= LISTED:
            name = shown(facts.name)
            message = (
                f"Removed {name} ({facts.kind}, {format_size(size)}), idle for {format_duration(idle)}{_WHY[reason]}"
            )
            if action == "trashed":
                message += f"; it can be restored for {format_duration(self._settings.undo)}"
            fields = {"entry": name, "kind": facts.kind, "reason": reason, "action": action, "actor": self._actor}
            self._store.report("entry.removed", message, bytes=size, idle_seconds=int(idle), **fields)


@contextlib.contextmanager
def cleaning(store: Store, settings: Settings, survey: Survey, actor: str, dry_run: bool = False) -> Iterator[Cleanup]:
    run = Cleanup(store, settings, survey, actor, dry_run)
    try:
        yield run
    finally:
        run.remover.close()
        run.staging.close()
        store.ledger.flush()
