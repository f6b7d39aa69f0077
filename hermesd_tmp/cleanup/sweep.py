"""A sweep: what has expired goes, entry by entry. A dry run is the same without the act."""

import contextlib
import os
import time
from collections.abc import Callable

from hermesd_tmp.cache.home import Home
from hermesd_tmp.cleanup import restore
from hermesd_tmp.cleanup.run import Actor, Cleanup, Result, cleaning
from hermesd_tmp.errors import Error
from hermesd_tmp.events import Topic
from hermesd_tmp.protocol import plain
from hermesd_tmp.rules.text import counted
from hermesd_tmp.rules.units import format_size
from hermesd_tmp.rules.verdict import KEPT_WARM, WARM_AFTER, Reason
from hermesd_tmp.state.files import fill_reserve
from hermesd_tmp.survey.entry import Entry
from hermesd_tmp.survey.holds import lease_of
from hermesd_tmp.survey.scan import Scope, Survey

Progress = Callable[[dict[str, int]], None] | None
_PROGRESS_EVERY = 0.1
_BEING_OPENED = 1.0  # a new session is in the ledger a moment before it is on disk
_SUMMARY = ("time", "removed", "freed_bytes", "trashed_bytes", "kept", "failed", "complete", "seconds")


def sweep(
    home: Home, actor: Actor, scope: Scope, dry_run: bool = False, empty_trash: bool = False, progress: Progress = None
) -> Result:
    start = time.monotonic()
    with cleaning(home, actor, scope, dry_run) as run:
        if not dry_run:
            with contextlib.suppress(OSError, Error):
                restore.finish_restore(home)
        run.finish_interrupted()
        for batch in home.trash.batches():
            if empty_trash or run.survey.now - batch.time >= run.survey.settings.undo:
                run.purge_batch(batch)
                home.runtime.run_urgent_work()
        _sweep_folders(run, actor, progress)
    result = run.result
    result.kept[Reason.ACTIVE] += run.survey.plainly_active
    result.kept = type(result.kept)(dict(sorted((+result.kept).items())))
    result.seconds = round(time.monotonic() - start, 4)
    if not dry_run:
        _tidy_holds(home, run.survey)
        home.live.remember()
        fill_reserve(home.path)
        _announce(home, actor, result)
    return result


def _sweep_folders(run: Cleanup, actor: Actor, progress: Progress) -> None:
    survey, result = run.survey, run.result
    listings = [(opened, *opened.listing()) for opened in survey.folders.values()]
    total = sum(len(entries) for _, entries, _ in listings)
    progress_due = time.monotonic() + _PROGRESS_EVERY
    for opened, entries, leftovers in listings:
        run.finish_interrupted(opened.fd, leftovers)
        for batch in survey.batches(opened, entries):
            run.remove(batch)
            for entry in batch if actor is Actor.TIMER else ():
                if entry.facts.holds.keys() & KEPT_WARM:
                    _keep_warm(entry, survey.now)
            if progress and time.monotonic() >= progress_due:
                done = survey.plainly_active + result.removed + result.failed + result.kept.total()
                progress({"done": done, "total": total, "removed": result.removed, "freed_bytes": result.freed_bytes})
                progress_due = time.monotonic() + _PROGRESS_EVERY


def _keep_warm(entry: Entry, now: float) -> None:
    """Hermes's own pruner spares an entry with a fresh mtime at its top, or on any one member of a job."""
    member, found = next(iter(entry.members.items()), ("", None))  # a job's log comes first
    if found is None or found.st_mtime > now - WARM_AFTER:
        return
    with contextlib.suppress(OSError):
        os.utime(member, (found.st_atime, now), dir_fd=entry.opened.fd, follow_symlinks=False)
        if entry.opened.folder.is_results:
            os.utime(entry.opened.fd, (now, now))


def _tidy_holds(home: Home, survey: Survey) -> None:
    """Note which sessions are still held; forget those whose directory is gone, and pins that have run out."""
    held, gone = [], []
    with contextlib.suppress(OSError, Error):
        for key, session in survey.holds.sessions.items():
            home.runtime.heartbeat()
            if lease := lease_of(session, survey.now):
                held += [key] if lease.pid else []
            elif session.seen < survey.now - _BEING_OPENED:
                gone += [] if os.path.lexists(key if key.startswith("/") else home.path_of(key)) else [session]
        home.ledger.mark_held(held, survey.now)
        home.ledger.forget(gone)
    for name, pin in survey.holds.pins.items():
        if pin.until <= survey.now:
            with contextlib.suppress(OSError, Error), home.entry_lock():
                if home.pins.get(name) == pin:
                    home.pins.drop(name)


def _announce(home: Home, actor: Actor, result: Result) -> None:
    home.last_sweep = summary = {key: plain(getattr(result, key)) for key in _SUMMARY}
    with contextlib.suppress(Error):
        home.ledger.put("last_sweep", summary)
    kept = ", ".join(f"{count:,} {reason}" for reason, count in result.kept.items()) or "none"
    message = (
        f"Swept: removed {counted(result.removed, 'entry')}, freed {format_size(result.freed_bytes)}, "
        f"moved {format_size(result.trashed_bytes)} to the trash, kept {kept}"
    )
    if result.failed:
        message += f"; {counted(result.failed, 'removal')} failed"
    home.emit(Topic.SWEEP_FINISHED, message, actor=actor, **summary)
