"""Questions about entries: what is there, why is it kept, and what became of it."""

import heapq
import os
from collections.abc import Callable, Iterator
from typing import Any

from hermesd_tmp.cache.home import Store
from hermesd_tmp.cache.roots import entries_at, open_folders, path_of
from hermesd_tmp.cleanup import trash
from hermesd_tmp.errors import Error
from hermesd_tmp.rules import names
from hermesd_tmp.rules.text import escape, shown
from hermesd_tmp.rules.units import format_duration
from hermesd_tmp.rules.verdict import Verdict, describe
from hermesd_tmp.state.ledger import Event
from hermesd_tmp.survey.entry import Entry
from hermesd_tmp.survey.scan import Survey

Row = dict[str, Any]
SORTS: dict[str, Callable[[Row], Any]] = {
    "size": lambda row: (-row["bytes"], row["name"]),
    "age": lambda row: row["last_activity"],
    "name": lambda row: row["name"],
}
_WHY = {
    "expired": "it had been idle for {}",
    "pressure": "the disk was nearly full, and it had been idle for {}",
    "budget": "the cache was over max_size, and it had been idle for {}",
    "released": "its owner released it",
}


def entry_named(store: Store, path: str) -> str:
    """The entry that is meant by an absolute path, or by a name as `list` gives it."""
    if path.startswith("/"):
        name = next(iter(entries_at(store.home, path)), None)
    else:
        path = os.path.normpath(path)
        name = names.entry_at(path if path.startswith("scratch/") else f"terminal/{path}")
    if name is None or names.split(name)[1] in (".", ".."):
        message = f"{shown(path)} is not in the managed cache {shown(store.home)}/cache/terminal"
        raise Error("not_managed", message, "nothing outside that is ever removed; hermesd-tmp ls shows the entries")
    return name


def list_entries(store: Store, sort: str, limit: int | None, asker: int) -> Row:
    settings = store.settings()
    total = 0

    def rows() -> Iterator[Row]:
        nonlocal total
        for opened in folders.values():
            for batch in survey.batches(opened, opened.listing()[0]):
                total += len(batch)
                yield from (_row(entry, survey.judge(entry)) for entry in batch)

    with store.cleanup_lock(), open_folders(store.home, settings.manage) as folders:
        survey = Survey(store, settings.max_age, settings.age_by, asker, thorough=True)
        key = SORTS[sort]
        entries = sorted(rows(), key=key) if limit is None else heapq.nsmallest(max(limit, 1), rows(), key)[:limit]
    return {"entries": entries, "total": total, "time": survey.now}


def reasons_for(store: Store, entries: list[str]) -> dict[str, str]:
    """Without reading more of each entry than a sweep would: these are the largest ones."""
    settings = store.settings()
    reasons = {}
    with store.cleanup_lock(), open_folders(store.home, settings.manage) as folders:
        survey = Survey(store, settings.max_age, settings.age_by)
        for name in entries:
            store.host.run_urgent_work()
            folder, stem = names.split(name)
            if folder in folders and (entry := survey.entry(folders[folder], stem)):
                survey.add_activity([entry])
                reasons[name] = survey.judge(entry).reason
    return reasons


def explain(store: Store, path: str, asker: int) -> Row:
    settings = store.settings()
    name = entry_named(store, path)
    folder, stem = names.split(name)
    with store.cleanup_lock(), open_folders(store.home, settings.manage) as folders:
        opened = folders.get(folder)
        if opened is None and os.path.lexists(path_of(store.home, name)):
            message = f"cache/{folder.path} is not managed, so {shown(name)} is never removed here"
            raise Error("not_managed", message, "it is a symlink, or is left out of hermesd_tmp.manage")
        if opened and opened.is_shared_folder(stem):
            raise Error("not_managed", f"{name} itself always stays", "ask about one of the files in it")
        survey = Survey(store, settings.max_age, settings.age_by, asker, thorough=True)
        entry = opened and survey.entry(opened, stem)
    if not entry:
        return _explain_removal(store, name)
    verdict = survey.judge(entry)
    message = describe(entry.facts, verdict, settings.max_age, survey.now)
    if not verdict.keep and store.live.current().problem:
        message += " Sweeps are paused until the config is fixed."
    evidence = entry.facts.holds.get(verdict.reason, {}) | {"newest": escape(entry.facts.newest)}
    answer = {"keep": verdict.keep, "removed": False, "evidence": evidence, "holds": list(entry.facts.holds)}
    return _row(entry, verdict) | answer | {"message": message}


def history(store: Store, limit: int) -> list[Row]:
    """Newest first. What is in the trash is listed even if the ledger has lost it."""
    in_trash = {name: batch.time for batch in trash.batches(store.home) for name in trash.names_in(batch)}
    rows = []
    for event in store.ledger.history(limit):
        restorable = event.action == "trashed" and in_trash.pop(event.name, None) is not None
        rows.append(_event_row(event, restorable))
    for name, at in list(in_trash.items())[::-1][: limit - len(rows)]:
        rows.append(_event_row(Event(at, name, "", "trashed", "expired", "timer", 0, 0), True))
    return rows


def _row(entry: Entry, verdict: Verdict) -> Row:
    return {
        "name": escape(entry.facts.name),
        "kind": entry.facts.kind,
        "bytes": entry.size.bytes,
        "last_activity": verdict.last_activity,
        "reason": verdict.reason,
        "expires_at": verdict.expires_at,
    }


def _event_row(event: Event, restorable: bool) -> Row:
    row = event._asdict() | {"name": escape(event.name), "restorable": restorable}
    row["idle_seconds"] = row.pop("idle")
    return row


def _explain_removal(store: Store, name: str) -> Row:
    copies = trash.find(store.home, name)
    events = [event for event in store.ledger.history(20, name) if event.action not in ("trimmed", "purged")]
    if events and events[0].action != "restored":
        event = events[0]
        why = _WHY[event.reason].format(format_duration(event.idle))
    elif copies:
        event = Event(max(batch.time for batch in copies.values()), name, "", "trashed", "expired", "timer", 0, 0)
        why = "it had expired"
    else:
        hint = "newer Hermes prunes this directory too; hermesd-tmp ls shows what is there"
        raise Error("not_found", f"{shown(name)} is not in the cache, and there is no record of removing it", hint)
    ago = format_duration(store.host.clock() - event.time)
    undo = f"To bring it back: hermesd-tmp restore {shown(name)}" if copies else "It cannot be restored."
    message = f"{shown(name)}: removed {ago} ago, because {why}. {undo}"
    return _event_row(event, bool(copies)) | {"keep": False, "removed": True, "evidence": {}, "message": message}
