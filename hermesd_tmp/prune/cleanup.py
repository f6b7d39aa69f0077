"""The one door for deleting. Whoever asks, `cleaning` takes the lock, checks the config, records the user's
locations and surveys. The `Cleanup` that it gives judges, looks again and acts.
"""

import contextlib
import math
import os
import time
from collections.abc import Iterator, Sequence

from hermesd_tmp import names
from hermesd_tmp.cache.folders import OpenFolder
from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.trash import Batch, Item, Mark
from hermesd_tmp.errors import Error
from hermesd_tmp.linux import disk, process, removal
from hermesd_tmp.prune.account import Account, Actor, Fate
from hermesd_tmp.prune.entry import Entry
from hermesd_tmp.prune.remove import Outcome, Remover
from hermesd_tmp.prune.scan import Scope, Survey, surveying
from hermesd_tmp.prune.staging import Staging
from hermesd_tmp.prune.trim import LOG_SHIELDS, trim
from hermesd_tmp.prune.verdict import UNSAVED_UNDO, Reason, why_spared
from hermesd_tmp.quantities import MIB
from hermesd_tmp.state.ledger import Action
from hermesd_tmp.state.origins import Origin
from hermesd_tmp.text import escape, shown

_ALONE = 4  # fewer processes than this are a command and whatever started it
_SETTINGS_CHECK = 0.05


class SettingsChanged(Exception):
    """The verdicts of this run no longer follow from the settings."""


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
        self.home, self.survey, self.account = home, survey, Account(home, actor, survey, dry_run)
        self.result = self.account.result
        self._actor, self._dry_run = actor, self.result.dry_run
        self._staging = Staging(home)
        self._remover = Remover(home, survey, self._staging)
        self._random = os.urandom(2).hex()
        self._settings_due = time.monotonic() + _SETTINGS_CHECK

    def close(self) -> None:
        view = self.survey.processes.view
        is_alone = view.blind and process.pid_namespace() != process.OUTERMOST and len(process.pids()) < _ALONE
        self.result.saw_nobody = bool(self.result.removed) and is_alone
        self._remover.close()
        self._staging.close()
        self.account.close()

    def remove(self, entries: list[Entry], for_good: bool = False) -> int:
        """Remove those of one folder's entries that nothing keeps. Returns how many went.

        A directory is taken alone. With unsaved work, or if it may be in unseen use, it is spared: it is never
        evicted, and else goes to the trash.
        """
        if len(entries) > 1 and any(entry.has_directory for entry in entries):  # one has the name of a job's file
            return sum(self.remove([entry], for_good) for entry in entries)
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
        is_retained = self._actor is Actor.PRUNE and not due[0].opened.folder.root
        to_trash = has_undo and (bool(spared) or self._actor is Actor.TIMER or is_retained)
        shared = {entry.stem: survey.unfreeable(entry) for entry in due if not to_trash and entry.size.bytes >= MIB}
        origins = [survey.origins.of(entry.facts.name) if entry.opened.folder.root else Origin() for entry in due]
        outcomes: Sequence[Outcome | OSError] = [Outcome.TRASHED if to_trash else Outcome.DELETED] * len(due)
        if not self._dry_run:
            outcomes = self._remover.remove(due, to_trash, mark, spared)
        trashed, deleted = Fate(Action.TRASHED, spared, self.undo_for(mark)), Fate(Action.DELETED)
        for entry, origin, outcome in zip(due, origins, outcomes, strict=True):
            if isinstance(outcome, OSError):
                self.account.fail(entry.facts.name, [outcome.strerror or str(outcome)])
            elif outcome is Outcome.KEPT:
                verdict = survey.judge(entry)
                result.kept[verdict.reason if verdict.keep else Reason.ACTIVE] += 1
            elif outcome is not Outcome.VANISHED:
                fate = trashed if outcome is Outcome.TRASHED else deleted
                self.account.removed(entry, fate, shared.get(entry.stem, 0), origin)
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
            self.account.fail(entry.facts.name, [error.strerror or str(error)])
        else:
            if self.remove([entry], for_good=True):
                self.account.adopted(entry, action, self.result.freed_bytes - before)
                return
            if entry.facts.name in self.account.failures:
                return  # part of it may have gone, so the copy stays
        for member in entry.members:
            self._staging.discard(f"{batch}/{member}")

    def remove_if_empty(self, opened: OpenFolder) -> Entry | None:
        """A directory of a shared folder is judged as an entry would be. Returns it if it is empty and has to stay."""
        try:
            # Hermes counts on its results folder being there.
            if opened.folder.is_results or os.listdir(opened.fd) or not (entry := self.survey.whole(opened)):
                return None
            if self.survey.judge(entry).keep:
                return entry
            self._check_settings()
            if not self._dry_run:
                self._remover.remove_empty(opened, entry)
        except OSError:  # something has been put into it, or it has gone
            pass
        return None

    def undo_for(self, mark: Mark) -> float:
        undo = self.survey.settings.undo
        return max(undo, UNSAVED_UNDO) if mark is Mark.UNSAVED and undo else undo

    def trim_shown(self, item: Item, end: int) -> None:
        """For a person, who has been shown its middle up to `end`."""
        try:
            is_trimmed = self.trim(item, end)
        except OSError as error:
            self.account.fail(item.name, [error.strerror or str(error)])
            return
        if not is_trimmed:
            self.result.kept[Reason.UNSURE] += 1
            return
        self.result.freed_bytes += item.bytes
        if not self._dry_run:
            self.account.record(item, Action.TRIMMED)

    def trim(self, item: Item, end: float = math.inf) -> bool:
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
        return trim(entry.opened.fd, below, self.survey.settings.log_tail, item.bytes, self._dry_run, end)

    def purge_batch(self, batch: Batch) -> None:
        self._check_settings()
        items = self.home.store.trash.items_in(batch, self.account.names_left)
        if self._dry_run or not self.account.fail(batch.path, self._staging.discard(batch.path)):
            self.result.freed_bytes += sum(item.bytes for item in items)
            self.result.purged_unsaved += [escape(item.name) for item in items if batch.mark is Mark.UNSAVED]

    def purge_item(self, item: Item) -> bool:
        """Delete one entry from the trash ahead of its time."""
        self._check_settings()
        if self.account.is_watching:
            self.account.would_remove(item.name, item.bytes, "it is in the trash, and room was needed")
        if self._dry_run:
            return True
        paths = [f"{item.batch}/{member}" for member in names.possible_members(names.split(item.name)[1])]
        if self.account.fail(item.name, [failure for path in paths for failure in self._staging.discard(path)]):
            return False
        removal.remove_if_empty(item.batch)
        self.account.record(item, Action.PURGED)
        return True

    def finish_interrupted(self, folder: int | None = None, leftovers: list[str] | None = None) -> None:
        """Delete what an earlier run had staged: in a folder, or else in doomed/."""
        if self._dry_run:
            return
        if folder is None:
            for path, failures in self._staging.empty():
                self.account.fail(path, failures)
        else:
            for name in leftovers or ():
                self.account.fail(name, removal.remove(folder, name, self.home.runtime.heartbeat))

    def _sparing(self, entry: Entry) -> tuple[Mark, str]:
        """Its mark for the trash, and why it is spared. Whoever names an entry wants the space, so it gets no mark."""
        if self._actor is Actor.RELEASE or not entry.has_directory:
            return Mark.NONE, ""
        unsaved, unseen = self.survey.unsaved_work(entry), self.survey.unseen_use(entry)
        is_unseen = unseen and self._actor not in (Actor.RM, Actor.CLEAN)
        mark = Mark.UNSAVED if unsaved else Mark.UNSEEN if is_unseen else Mark.NONE
        why = why_spared(unsaved, unseen)
        return mark, f"{why} (a low disk takes it from the trash sooner)" if why and not mark else why

    def _check_settings(self) -> None:
        if time.monotonic() >= self._settings_due:
            current = self.home.live.current()
            if current.problem:
                raise current.problem
            if current.settings != self.survey.settings:
                raise SettingsChanged
            self.home.record_locations(None)
            self._settings_due = time.monotonic() + _SETTINGS_CHECK
