"""A sweep: survey, verdict and act, entry by entry. A dry run is the same without the act."""

import contextlib
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hermesd_tmp.cache.home import Store
from hermesd_tmp.cache.roots import OpenFolder, entry_lock, open_folders, path_of
from hermesd_tmp.cleanup import trash
from hermesd_tmp.cleanup.run import Cleanup, SettingsChanged, cleaning
from hermesd_tmp.errors import Error
from hermesd_tmp.linux import removal
from hermesd_tmp.rules import names
from hermesd_tmp.rules.policy import Settings
from hermesd_tmp.rules.text import counted
from hermesd_tmp.rules.units import format_size
from hermesd_tmp.rules.verdict import HOLDS, WARM_AFTER
from hermesd_tmp.state.files import fill_reserve
from hermesd_tmp.survey.entry import Entry
from hermesd_tmp.survey.holds import lease_of
from hermesd_tmp.survey.scan import Survey

_PROGRESS_EVERY = 0.1
_BEING_OPENED = 1.0  # a new session is in the ledger a moment before it is on disk


@dataclass(frozen=True, slots=True)
class Order:
    """`timer` is the daemon on its own: it fills the trash and keeps live entries warm. `prune` does neither."""

    actor: str
    dry_run: bool = False
    older_than: float | None = None
    age_by: str | None = None
    empty_trash: bool = False
    asker: int = 0
    progress: Callable[[dict[str, int]], None] | None = None


def sweep(store: Store, order: Order) -> dict[str, Any]:
    start = time.monotonic()
    with store.cleanup_lock():
        settings = store.settings_for_removal()
        if not order.dry_run:
            with contextlib.suppress(OSError, Error):
                trash.finish_restore(store)
        max_age = settings.max_age if order.older_than is None else order.older_than
        survey = Survey(store, max_age, order.age_by or settings.age_by, order.asker)
        with (
            open_folders(store.home, settings.manage) as folders,
            cleaning(store, settings, survey, order.actor, order.dry_run) as run,
        ):
            complete = True
            try:
                _expire_trash(store, settings, order, run, survey.now)
                _sweep_folders(store, settings, order, survey, run, list(folders.values()))
            except SettingsChanged:
                complete = False
        if not order.dry_run:
            _tidy_claims(store, survey)
            store.live.remember()
            fill_reserve(store.home)
    run.kept["active"] += survey.plainly_active
    summary: dict[str, Any] = {
        "time": survey.now,
        "removed": run.removed,
        "freed_bytes": run.freed,
        "trashed_bytes": run.trashed,
        "kept": dict(sorted((+run.kept).items())),
        "failed": run.failed,
        "complete": complete,
        "seconds": round(time.monotonic() - start, 4),
    }
    if not order.dry_run:
        _announce(store, order.actor, summary)
    details = {"dry_run": order.dry_run, "removed_paths": run.paths, "entries": run.entries}
    return summary | details | {"errors": run.errors}


def _expire_trash(store: Store, settings: Settings, order: Order, run: Cleanup, now: float) -> None:
    if not order.dry_run:
        for failure in run.staging.empty():
            run.fail("doomed", failure)
    for batch in trash.batches(store.home):
        if order.empty_trash or now - batch.time >= settings.undo:
            run.check_settings()
            size = sum(item.bytes for item in trash.items_in(store, batch, run.names_left))
            if not order.dry_run and (failures := trash.purge_batch(store, run.staging, batch)):
                run.fail(f"trash/{batch.name}", "; ".join(failures))
            else:
                run.freed += size
            store.host.run_urgent_work()


def _sweep_folders(
    store: Store, settings: Settings, order: Order, survey: Survey, run: Cleanup, folders: list[OpenFolder]
) -> None:
    listings = [(opened, *opened.listing()) for opened in folders]
    total = sum(len(entries) for _, entries, _ in listings)
    on_timer = order.actor == "timer"
    progress_due = time.monotonic() + _PROGRESS_EVERY
    for opened, entries, leftovers in listings:
        for leftover in () if order.dry_run else leftovers:
            for failure in removal.remove(opened.fd, leftover, store.host.heartbeat):
                run.fail(leftover, failure)
        for batch in survey.batches(opened, entries):
            expired = []
            for entry in batch:
                verdict = survey.judge(entry)
                if not verdict.keep:
                    expired.append(entry)
                    continue
                run.kept[verdict.reason] += 1
                if on_timer and HOLDS.get(verdict.reason):
                    _keep_warm(entry, survey.now)
            if expired:
                run.take(expired, "expired", to_trash=on_timer and settings.undo > 0)
            if order.progress and time.monotonic() >= progress_due:
                done = survey.plainly_active + run.removed + run.failed + run.kept.total()
                order.progress({"done": done, "total": total, "removed": run.removed, "freed_bytes": run.freed})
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


def _tidy_claims(store: Store, survey: Survey) -> None:
    """Note which sessions are still held; forget those whose directory is gone, and pins that have run out."""
    held, gone = [], []
    with contextlib.suppress(OSError, Error):
        for key, session in survey.claims.sessions.items():
            store.host.heartbeat()
            if lease := lease_of(session, survey.now):
                if "pid" in lease:
                    held.append(key)
            elif session.seen < survey.now - _BEING_OPENED:
                gone += [] if os.path.lexists(key if key.startswith("/") else path_of(store.home, key)) else [session]
        store.ledger.mark_held(held, survey.now)
        store.ledger.forget(gone)
    for name, pin in survey.claims.pins.items():
        if pin.until <= survey.now:
            with contextlib.suppress(OSError, Error), entry_lock(store.home, names.split(name)[0]):
                if store.pins.get(name) == pin:
                    store.pins.drop(name)


def _announce(store: Store, actor: str, summary: dict[str, Any]) -> None:
    store.last_sweep = summary
    with contextlib.suppress(Error):
        store.ledger.put("last_sweep", summary)
    kept = ", ".join(f"{count:,} {reason}" for reason, count in summary["kept"].items()) or "none"
    message = (
        f"Swept: removed {counted(summary['removed'], 'entry')}, freed {format_size(summary['freed_bytes'])}, "
        f"moved {format_size(summary['trashed_bytes'])} to the trash, kept {kept}"
    )
    if summary["failed"]:
        message += f"; {counted(summary['failed'], 'removal')} failed"
    fields = {key: summary[key] for key in ("removed", "freed_bytes", "trashed_bytes", "failed", "seconds")}
    store.report("sweep.finished", message, actor=actor, **fields)
    store.publish("sweep.finished", actor=actor, **summary)
