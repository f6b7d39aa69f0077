"""Questions about entries: what is there, why is it kept, and what became of it."""

import dataclasses
import itertools
import os
from collections.abc import Iterator, Sequence

from hermesd_tmp import names
from hermesd_tmp.cache.copies import copies_of
from hermesd_tmp.cache.folders import OpenFolder
from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.store import Store
from hermesd_tmp.errors import Error
from hermesd_tmp.protocol import Json, plain
from hermesd_tmp.prune import retained
from hermesd_tmp.prune.entry import Entry
from hermesd_tmp.prune.scan import Scope, Survey, surveying
from hermesd_tmp.prune.verdict import Verdict, describe, why_spared
from hermesd_tmp.quantities import format_duration
from hermesd_tmp.report.naming import matcher, path_named
from hermesd_tmp.report.shortlist import SORTS, shortlist
from hermesd_tmp.report.sorting import Cells, in_order
from hermesd_tmp.state.ledger import Action, Record
from hermesd_tmp.state.origins import Origin
from hermesd_tmp.text import counted, escape, printable, shown

_COLUMNS = ("name", "kind", "bytes", "last_activity", "reason", "expires_at", *Origin.__dataclass_fields__)
_WHY = {
    "expired": "it had been idle for {}",
    "pressure": "the disk was nearly full, and it had been idle for {}",
    "budget": "the cache was over max_size, and it had been idle for {}",
    "leak": "it was one of a leak that was filling the disk, and had been idle for {}",
    "released": "its owner released it",
    "requested": "hermesd-tmp rm asked for that",
    "cleaned": "hermesd-tmp clean asked for that",
    "adopted": "hermesd-tmp adopt found it outside the cache, idle for {}",
}


def list_entries(home: Home, sort: str, limit: int | None, scope: Scope, globs: Sequence[str], owner: str) -> Json:
    """Its `entries` are an iterator."""
    total, matchers, key = 0, [matcher(home, each) for each in globs], SORTS[sort]

    def is_meant(name: str) -> bool:
        home.runtime.heartbeat()
        is_match = not matchers or any(match(name) for match in matchers)
        return is_match and (not owner or survey.origins.of(name).belongs_to(owner))

    def found() -> Iterator[Cells]:
        nonlocal total
        for opened, listing in survey.folders.walk():
            listed = listing.entries
            if globs or owner:
                listed = {stem: mask for stem, mask in listed.items() if is_meant(opened.folder.prefix + stem)}
            surveyed: Iterator[Entry] = itertools.chain.from_iterable(survey.batches(opened, listed))
            is_cut = limit is not None and limit < len(listed)
            if is_cut:
                surveyed = shortlist(survey, opened, listed, sort, limit or 0, home.runtime.run_urgent_work)
                total += len(listed)
            for entry in surveyed:
                verdict = survey.judge(entry)
                total += 0 if is_cut else 1  # one that has gone since the listing does not count
                yield key(entry, verdict), *_cells(entry, verdict, survey.origins.of(entry.facts.name))

    with surveying(home, scope) as survey:
        entries = (_row(*cells[1:]) for cells in in_order(found(), limit))
    return {"total": total, "time": survey.now, "entries": entries}


def explain(home: Home, path: str, scope: Scope) -> Json:
    name = home.caches.name_at(path := path_named(home, path))
    if name.startswith("/"):
        if not (rule := retained.entry_at(home, name)):
            return _explain_removal(home, name, path)
        scope = dataclasses.replace(scope, roots=[home.caches.root_of(name)], max_age=rule[1])
    with surveying(home, scope) as survey:
        opened = survey.folders.at(f"{name}/")
        if opened and (whole := survey.whole(opened)):
            return _explain_folder(survey, opened, whole)
        entry, is_managed = survey.entry(name), survey.folders.at(home.caches.root_of(name).prefix) is not None
        unsaved, unseen = (survey.unsaved_work(entry), survey.unseen_use(entry)) if entry else ("", "")
    if entry is None:
        home.reach.check(home.caches.path_of(name))
    if entry is None and os.path.lexists(home.caches.path_of(name)):
        if is_managed:
            raise Error("not_managed", f"{shown(name)} itself always stays", "it is no entry; see hermesd-tmp ls")
        message = f"{shown(home.caches.root_of(name).path)} is not managed, so {shown(name)} is never removed here"
        if home.hermes_prunes and home.caches.root_of(name).area == "scratch":
            is_pinned = home.store.pins.get(name)
            fate = "its pin shields it from" if is_pinned else "without a pin, it goes after 24 idle hours by"
            message += f", and {fate} Hermes's own pruner"
        raise Error("not_managed", message, "it is a symlink, or is left out of hermesd_tmp.manage")
    if entry is None:
        return _explain_removal(home, name, path)
    verdict = survey.judge(entry)
    message = describe(entry.facts, verdict, survey.max_age, survey.now)
    if origin := survey.origins.of(name):
        message += f" It was made {origin.phrase()}."
    if unsaved or unseen:
        message += f" It is never evicted early, and expires into the trash, as {why_spared(unsaved, unseen)}."
    if not verdict.keep and home.live.current().problem:
        message += " Sweeps are paused until the config is fixed."
    return answer(entry, verdict, origin, bool(unsaved), message)


def _explain_folder(survey: Survey, opened: OpenFolder, whole: Entry) -> Json:
    """The figures are those of all that is in it, and it is kept if any of that is."""
    verdict = survey.judge(whole)
    kept = [survey.judge(entry).keep for entry in survey.entries(opened)]
    message = f"{shown(whole.facts.name)}: a shared folder, in which each entry ages alone. "
    message += f"It has {counted(len(kept), 'entry')}, of which the next sweep removes {kept.count(False):,}. "
    if opened.folder.is_results:
        message += "The folder itself always stays."
    else:
        message += "The folder itself goes once it is empty and idle."
    if hold := whole.facts.holds.get(verdict.reason):
        message += f" For now, {printable(hold.detail)}."
    return answer(whole, verdict, Origin(), False, message)


def answer(entry: Entry, verdict: Verdict, origin: Origin, is_unsaved: bool, message: str) -> Json:
    known = plain(entry.facts.holds.get(verdict.reason, {})) | {"newest": escape(entry.facts.newest)}
    evidence = {key: value for key, value in known.items() if value is not None}
    fate = {"keep": verdict.keep, "removed": False, "evidence": evidence, "holds": plain(list(entry.facts.holds))}
    return _row(*_cells(entry, verdict, origin)) | fate | {"unsaved": is_unsaved, "message": message}


def history(store: Store, limit: int) -> list[Json]:
    """Newest first. What is in the trash is listed even if the ledger has lost it."""
    in_trash = {batch.folder.prefix + stem: batch.time for batch in store.trash.batches() for stem in batch.entries()}
    rows = []
    for record in store.ledger.history(limit):
        restorable = record.action is Action.TRASHED and in_trash.pop(record.name, None) is not None
        rows.append(_history_row(record, restorable))
    for name, at in list(in_trash.items())[::-1][: limit - len(rows)]:
        rows.append(_history_row(_unrecorded(name, at), True))
    return rows


def _unrecorded(name: str, at: float) -> Record:
    return Record(at, name, "", Action.TRASHED, "expired", "timer", 0, 0)


def _cells(entry: Entry, verdict: Verdict, origin: Origin) -> Cells:
    facts = escape(entry.facts.name), str(entry.facts.kind), entry.size.bytes
    made = origin.owner, origin.title, origin.program, origin.owner_uncertain
    return *facts, verdict.last_activity, str(verdict.reason), verdict.expires_at, *made


def _row(*cells: object) -> Json:
    return dict(zip(_COLUMNS, cells, strict=True))


def _history_row(record: Record, restorable: bool) -> Json:
    row: Json = plain(record._asdict()) | {"name": escape(record.name), "restorable": restorable}
    row["idle_seconds"] = row.pop("idle")
    row |= row.pop("origin")
    return row


def _explain_removal(home: Home, name: str, path: str) -> Json:
    """With other shared folders, or as a checkout, it may have gone under a longer or a shorter name."""
    copies = [copy for members in copies_of(home.caches.root_of(path), path).values() for copy in members.values()]
    records: list[Record] = []
    for each in dict.fromkeys([name, path, *names.split(path)[0].names]):
        history = [] if records else home.store.ledger.history(20, each)
        records += [record for record in history if record.action not in (Action.TRIMMED, Action.PURGED)]
    if records and records[0].action is not Action.RESTORED:
        record = records[0]
        why = _WHY[record.reason].format(format_duration(record.idle))
    elif copies:
        record, why = _unrecorded(name, max(copy.time for copy in copies)), "it had expired"
    else:
        hint = "newer Hermes prunes this directory too; hermesd-tmp ls shows what is there, and history what went"
        hint = str(home.caches.trouble or hint)
        raise Error("not_found", f"{shown(name)} is not in the cache, and there is no record of removing it", hint)
    ago = format_duration(home.runtime.clock() - record.time)
    undo = f"To bring it back: hermesd-tmp restore {shown(name)}" if copies else "It cannot be restored."
    message = f"{shown(record.name)}: removed {ago} ago, because {why}. "
    if record.origin:
        message += f"It was made {record.origin.phrase()}. "
    message += undo
    return _history_row(record, bool(copies)) | {"keep": False, "removed": True, "evidence": {}, "message": message}
