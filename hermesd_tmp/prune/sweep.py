"""A sweep: what has expired goes, entry by entry. A dry run is the same without the act."""

import contextlib
import os
import time
from collections.abc import Callable

from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.roots import Root
from hermesd_tmp.errors import Error
from hermesd_tmp.events import Topic
from hermesd_tmp.linux import disk, uses
from hermesd_tmp.protocol import plain
from hermesd_tmp.prune import origins, restore, retained, warming
from hermesd_tmp.prune.account import FAILURES, Actor, Result
from hermesd_tmp.prune.cleanup import Cleanup, cleaning
from hermesd_tmp.prune.holds import lease_of
from hermesd_tmp.prune.scan import Scope, Survey
from hermesd_tmp.prune.verdict import KEPT_WARM, Reason
from hermesd_tmp.quantities import format_size
from hermesd_tmp.state.leases import Lease
from hermesd_tmp.text import counted, some_of

Progress = Callable[[dict[str, int]], None] | None
_PROGRESS_EVERY = 0.1
_BEING_OPENED = 1.0  # a new session has its lease a moment before it is on disk
_EMPTY_SINCE = "former_caches"  # in the ledger
_SUMMARY = ("time", "removed", "freed_bytes", "trashed_bytes", "kept", "failed", "complete", "seconds")


def sweep(
    home: Home, actor: Actor, scope: Scope, dry_run: bool = False, empty_trash: bool = False, progress: Progress = None
) -> Result:
    start = time.monotonic()
    with cleaning(home, actor, scope, dry_run) as run:
        if not dry_run:
            with contextlib.suppress(OSError, Error):  # its place has been taken, so the rest stays in the trash
                restore.finish_restore(home)
            home.store.trash.date_future_batches()
        run.finish_interrupted()
        for batch in home.store.trash.batches(with_orphans=True):
            if empty_trash or run.survey.now - batch.time >= run.undo_for(batch.mark):
                run.purge_batch(batch)
                home.runtime.run_urgent_work()
        _sweep_folders(run, actor, empty_trash, progress)
    result = run.result
    result.kept[Reason.ACTIVE] += run.survey.plainly_active
    if result.complete:
        result.retained = retained.sweep(home, actor, scope, result, dry_run, empty_trash)
    result.kept = type(result.kept)(dict(sorted((+result.kept).items())))
    result.seconds = round(time.monotonic() - start, 4)
    if run.account.is_watching:  # what would have gone is among the incidents
        result.removed = result.freed_bytes = result.trashed_bytes = 0
        result.purged_unsaved = []
    if not dry_run:
        summary = {key: plain(getattr(result, key)) for key in _SUMMARY}
        if os.path.isdir(os.path.dirname(home.caches.default.path)):
            _tidy_holds(home, run.survey)
            with contextlib.suppress(OSError, Error):  # a mount hangs, or a report has the lock
                origins.tidy(home)
            _leave_former_caches(home, run.survey)
            home.store.ledger.put(FAILURES, run.account.failures)
            home.store.ledger.put("last_sweep", summary)
            is_whole = result.complete and scope.max_age is None
            home.store.ledger.flush(run.survey.times.changes(lambda name: is_whole and home.caches.is_swept(name)))
            if actor is Actor.TIMER:
                warming.warm_pinned(home)
            home.tidy()
        _announce(home, actor, result, summary)
        home.inventory.publish(last_sweep=summary)
    home.caches.probe_mounts()
    return result


def _sweep_folders(run: Cleanup, actor: Actor, for_good: bool, progress: Progress) -> None:
    survey, result = run.survey, run.result
    listings = list(survey.folders.walk())
    total = sum(len(listing.entries) for _, listing in listings)
    progress_due = time.monotonic() + _PROGRESS_EVERY
    for opened, (entries, leftovers, _) in listings:
        run.home.runtime.heartbeat()
        if leftovers:
            with contextlib.suppress(FileNotFoundError):
                run.finish_interrupted(opened.fd, leftovers)
        for batch in survey.batches(opened, entries):
            run.remove(batch, for_good)
            for entry in batch if actor is Actor.TIMER else ():
                is_used = entry.facts.used > survey.now - survey.max_age and run.home.hermes_prunes
                if is_used or entry.facts.holds.keys() & KEPT_WARM:
                    warming.keep_warm(run.home, survey, entry)
            if progress and time.monotonic() >= progress_due:
                done = survey.plainly_active + result.removed + result.failed + result.kept.total()
                progress({"done": done, "total": total, "removed": result.removed, "freed_bytes": result.freed_bytes})
                progress_due = time.monotonic() + _PROGRESS_EVERY
    for opened, listing in reversed(listings):
        if opened.parent and not listing.entries and not result.dry_run:
            run.home.runtime.run_urgent_work()
            kept = run.remove_if_empty(opened)
            if kept and actor is Actor.TIMER and kept.facts.holds.keys() & KEPT_WARM:
                warming.keep_warm(run.home, survey, kept)


def _tidy_holds(home: Home, survey: Survey) -> None:
    """Note which sessions are still held; forget those whose directory is gone, and pins that have run out."""
    held, gone = list[str](), list[Lease]()
    for key, session in survey.holds.sessions.items():
        home.runtime.heartbeat()
        try:
            if lease := lease_of(session, survey.now):
                if lease.pid:
                    held.append(key)
            elif abs(session.seen - survey.now) > _BEING_OPENED and _is_gone(home, key):
                gone.append(session)
        except OSError:  # it cannot be told, so its lease stays as it is
            continue
    home.store.leases.tidy(held, gone)
    survey.holds.read_pins()
    for name, pin in survey.holds.pins.items():
        if pin.until <= survey.now:
            with contextlib.suppress(OSError, Error), home.store.entry_lock():  # a new pin is being made
                home.store.pins.drop(name, only=pin)


def _is_gone(home: Home, session: str) -> bool:
    path = session if session.startswith("/") else home.caches.path_of(session)
    if "/" in session:
        home.reach.check(path)
    return not disk.exists(None, path)


def _leave_former_caches(home: Home, survey: Survey) -> None:
    """Once one has stayed empty for max_age, since a shell or an agent may go on writing there unseen."""
    before, empty_since = (home.store.ledger.get(_EMPTY_SINCE) or {}) if home.store.cache_dirs.known else {}, {}
    for directory, root in home.caches.former():
        if home.store.cache_dirs.is_empty(directory, home.caches.tenant):
            empty_since[directory.key] = since = before.get(directory.key, survey.now)
            if since <= survey.now - survey.settings.max_age and not _is_a_tmpdir(home, root):
                with contextlib.suppress(OSError, Error):  # its trash has yet to expire
                    home.store.cache_dirs.leave(directory, home.caches.tenant)
                home.caches.follow_cache_dir()
    if empty_since != before:
        home.store.ledger.put(_EMPTY_SINCE, empty_since)


def _is_a_tmpdir(home: Home, root: Root) -> bool:
    named = uses.scan([], home.runtime.heartbeat).named
    return any(root.holds(home.reach.resolve(use.path) or "") for use in named if use.how == "tmpdir")


def _announce(home: Home, actor: Actor, result: Result, summary: dict[str, object]) -> None:
    kept = ", ".join(f"{count:,} {reason}" for reason, count in result.kept.items()) or "none"
    message = (
        f"Swept: removed {counted(result.removed, 'entry')}, freed {format_size(result.freed_bytes)}, "
        f"moved {format_size(result.trashed_bytes)} to the trash, kept {kept}"
    )
    if lost := result.purged_unsaved:
        message += f"; unsaved work has left the trash for good: {some_of(lost, len(lost))}"
    if result.failed:
        message += f"; {counted(result.failed, 'removal')} failed"
    home.emit(Topic.SWEEP_FINISHED, message, actor=actor, **summary)
