"""Questions about entries: what is there, why is it kept, and what became of it."""

import contextlib
import heapq
import os
from collections.abc import Callable, Iterator
from typing import Any

from hermesd_tmp.cache.home import Home
from hermesd_tmp.errors import Error
from hermesd_tmp.protocol import plain
from hermesd_tmp.rules import names
from hermesd_tmp.rules.text import escape, shown
from hermesd_tmp.rules.units import format_duration
from hermesd_tmp.rules.verdict import Verdict, describe
from hermesd_tmp.state.ledger import Action, Record
from hermesd_tmp.survey.entry import Entry
from hermesd_tmp.survey.scan import Scope, surveying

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
    "leak": "it was one of a leak that was filling the disk, and had been idle for {}",
    "released": "its owner released it",
}


def entry_named(home: Home, path: str) -> str:
    """The entry that is meant by an absolute path, or by a name as `list` gives it."""
    home.migrate()
    if path.startswith("/"):
        name = next(iter(home.entries_at(path)), None)
    else:
        prefix = home.root_of(path := os.path.normpath(path)).prefix
        name = prefix + names.entry_at(path.removeprefix(prefix))
        if not prefix and names.PROFILE_ROOT in home.roots:  # to a profile's user, both are "the cache"
            other = home.roots[names.PROFILE_ROOT].prefix + name
            name = other if _is_known(home, other) and not _is_known(home, name) else name
    if name is None or names.split(name)[1] in (".", ".."):
        message = f"{shown(path)} is not in the managed cache {shown(home.cache.path)}"
        raise Error("not_managed", message, "nothing outside that is ever removed; hermesd-tmp ls shows the entries")
    return name


def _is_known(home: Home, name: str) -> bool:
    folder, stem = names.split(name)
    with contextlib.suppress(OSError):
        if set(names.possible_members(stem)).intersection(os.listdir(home.path_of(folder.prefix))):
            return True
    return bool(home.trash.find(name))


def list_entries(home: Home, sort: str, limit: int | None, scope: Scope) -> Row:
    total = 0

    def rows() -> Iterator[Row]:
        nonlocal total
        for entry in survey.entries():
            total += 1
            yield _row(entry, survey.judge(entry))

    with surveying(home, scope) as survey:
        key = SORTS[sort]
        entries = sorted(rows(), key=key) if limit is None else heapq.nsmallest(max(limit, 1), rows(), key)[:limit]
    return {"entries": entries, "total": total, "time": survey.now}


def explain(home: Home, path: str, scope: Scope) -> Row:
    name = entry_named(home, path)
    with surveying(home, scope) as survey:
        entry, is_managed = survey.entry(name), names.split(name)[0] in survey.folders
        is_unsaved = entry is not None and survey.has_unsaved_work(entry)
    if entry is None:
        home.reach.check(home.path_of(name))
    if entry is None and os.path.lexists(home.path_of(name)):
        if is_managed:
            raise Error("not_managed", f"{shown(name)} itself always stays", "it is no entry; see hermesd-tmp ls")
        message = f"{shown(os.path.dirname(home.path_of(name)))} is not managed, so {shown(name)} is never removed here"
        raise Error("not_managed", message, "it is a symlink, or is left out of hermesd_tmp.manage")
    if entry is None:
        return _explain_removal(home, name)
    verdict = survey.judge(entry)
    message = describe(entry.facts, verdict, survey.max_age, survey.now)
    if is_unsaved:
        message += " It has a git checkout with unsaved work, so it is never evicted early, and expires into the trash."
    if not verdict.keep and home.live.current().problem:
        message += " Sweeps are paused until the config is fixed."
    known = plain(entry.facts.holds.get(verdict.reason, {})) | {"newest": escape(entry.facts.newest)}
    evidence = {key: value for key, value in known.items() if value is not None}
    answer = {"keep": verdict.keep, "removed": False, "evidence": evidence, "holds": plain(list(entry.facts.holds))}
    return _row(entry, verdict) | answer | {"unsaved": is_unsaved, "message": message}


def history(home: Home, limit: int) -> list[Row]:
    """Newest first. What is in the trash is listed even if the ledger has lost it."""
    in_trash = {batch.folder.prefix + stem: batch.time for batch in home.trash.batches() for stem in batch.entries()}
    rows = []
    for record in home.ledger.history(limit):
        restorable = record.action is Action.TRASHED and in_trash.pop(record.name, None) is not None
        rows.append(_history_row(record, restorable))
    for name, at in list(in_trash.items())[::-1][: limit - len(rows)]:
        rows.append(_history_row(_unrecorded(name, at), True))
    return rows


def _unrecorded(name: str, at: float) -> Record:
    return Record(at, name, "", Action.TRASHED, "expired", "timer", 0, 0)


def _row(entry: Entry, verdict: Verdict) -> Row:
    return {
        "name": escape(entry.facts.name),
        "kind": str(entry.facts.kind),
        "bytes": entry.size.bytes,
        "last_activity": verdict.last_activity,
        "reason": str(verdict.reason),
        "expires_at": verdict.expires_at,
    }


def _history_row(record: Record, restorable: bool) -> Row:
    row: Row = plain(record._asdict()) | {"name": escape(record.name), "restorable": restorable}
    row["idle_seconds"] = row.pop("idle")
    return row


def _explain_removal(home: Home, name: str) -> Row:
    copies = home.trash.find(name)
    records = [each for each in home.ledger.history(20, name) if each.action not in (Action.TRIMMED, Action.PURGED)]
    if records and records[0].action is not Action.RESTORED:
        record = records[0]
        why = _WHY[record.reason].format(format_duration(record.idle))
    elif copies:
        record, why = _unrecorded(name, max(batch.time for batch in copies.values())), "it had expired"
    else:
        hint = "newer Hermes prunes this directory too; hermesd-tmp ls shows what is there"
        raise Error("not_found", f"{shown(name)} is not in the cache, and there is no record of removing it", hint)
    ago = format_duration(home.runtime.clock() - record.time)
    undo = f"To bring it back: hermesd-tmp restore {shown(name)}" if copies else "It cannot be restored."
    message = f"{shown(name)}: removed {ago} ago, because {why}. {undo}"
    return _history_row(record, bool(copies)) | {"keep": False, "removed": True, "evidence": {}, "message": message}
