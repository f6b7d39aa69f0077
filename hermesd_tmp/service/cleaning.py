"""`clean`: listing the offers, and taking those that a person has named."""

import dataclasses
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from hermesd_tmp.cache.homes import Homes
from hermesd_tmp.cache.trash import Item, total
from hermesd_tmp.errors import Error
from hermesd_tmp.linux import running
from hermesd_tmp.linux.disk import sync_disk
from hermesd_tmp.linux.space import space_at
from hermesd_tmp.protocol import Json, plain
from hermesd_tmp.prune import outside
from hermesd_tmp.prune.account import LISTED, Actor, Result
from hermesd_tmp.prune.cleanup import Cleanup, cleaning
from hermesd_tmp.prune.entry import Entry
from hermesd_tmp.prune.scan import Scope
from hermesd_tmp.prune.trim import LOG_HEAD
from hermesd_tmp.prune.verdict import Reason
from hermesd_tmp.quantities import MIB
from hermesd_tmp.report import trends
from hermesd_tmp.settings.programs import find_program
from hermesd_tmp.state.ledger import Action, Record
from hermesd_tmp.text import escape, quoted, shown
from hermesd_tmp.usage.offers import KINDS, Finder, Offer, stamp_of

_TOOL_PATIENCE = 120.0


@dataclass(slots=True)
class Taken:
    id: str
    path: str
    loses: str
    names: list[str]  # the first thousand
    freed_bytes: int = 0
    trashed_bytes: int = 0  # of folders in which a hidden process may be working
    kept: int = 0  # of what was shown: it is in use, or has changed
    errors: list[str] = field(default_factory=list)


def listing(homes: Homes, scope: Scope) -> Json:
    finder = Finder(served := homes.discover(), scope)
    offers = finder.offers()
    left_out = [f"there was no time to search all of {shown(top)}" for top in finder.left_out]
    return {"offers": list(map(_row, offers)), "grew": plain(trends.causes(served, offers)), "warnings": left_out}


def take(homes: Homes, scope: Scope, ids: Sequence[str], dry_run: bool) -> Json:
    """Every id is checked before anything goes."""
    ids = list(dict.fromkeys(each.strip(" .,!").lower() for each in ids))
    offers = Finder(homes.discover(), scope).all({each.partition("-")[0] for each in ids})
    chosen = [(each, *_meant(offers, each)) for each in ids]
    taken = [_take(*each, scope, dry_run) for each in chosen]
    errors = [{"name": each.id, "error": error} for each in taken for error in each.errors]
    freed = sum(each.freed_bytes for each in taken)
    return {"taken": plain(taken), "freed_bytes": freed, "dry_run": dry_run, "errors": errors, "warnings": []}


def _row(offer: Offer) -> Json:
    size, rule = total(offer.items), offer.retain and escape(offer.retain)
    row = {"id": offer.id, "kind": offer.kind, "path": escape(offer.path), "bytes": size.bytes, "inodes": size.inodes}
    return row | {"loses": offer.loses, "retain": rule}


def _meant(offers: Sequence[Offer], wanted: str) -> tuple[Offer, list[Item]]:
    for offer in offers:
        if items := offer.shown_as(wanted):
            return offer, items
    kind, _, checksum = wanted.partition("-")
    cause = "has changed or gone since it was shown" if kind in KINDS and checksum else "is not an offer's id"
    raise Error("not_found", f"{quoted(wanted)} {cause}, so nothing was taken", "hermesd-tmp clean lists today's")


def _take(wanted: str, offer: Offer, items: list[Item], scope: Scope, dry_run: bool) -> Taken:
    names = list(dict.fromkeys(escape(item.name) for item in items[:LISTED]))
    taken = Taken(wanted, escape(offer.path), offer.loses, names)
    if offer.cache:
        _run_tool(offer, taken, os.environ if scope.env is None else scope.env, dry_run)
        return taken
    result = Result(0, dry_run)
    scope = dataclasses.replace(scope, max_age=offer.idle, age_by=offer.age_by, thorough=offer.idle is not None)
    for run in _runs(offer, items, scope, dry_run):
        result.add(run.result)
    taken.freed_bytes, taken.trashed_bytes, taken.kept = result.freed_bytes, result.trashed_bytes, result.kept.total()
    taken.errors = [f"{each.name}: {each.error}" for each in result.errors]
    return taken


def _runs(offer: Offer, items: list[Item], scope: Scope, dry_run: bool) -> Iterator[Cleanup]:
    """Each is yielded once it has done its part."""
    home, stamps = offer.home, {part.item.name: part.stamp for part in offer.parts}

    def remove(entries: Iterable[Entry]) -> None:
        for entry in entries:
            if run.survey.judge(entry).keep or stamp_of(entry) == stamps.get(entry.facts.name):
                run.remove([entry])
            else:
                run.result.kept[Reason.ACTIVE] += 1

    if offer.kind in ("pile", "log"):
        for roots, portion in outside.in_portions(home, dict.fromkeys(item.name for item in items)):
            with cleaning(home, Actor.CLEAN, dataclasses.replace(scope, roots=roots), dry_run) as run:
                if offer.kind == "log":
                    run.trim_shown(items[0]._replace(bytes=total(items).bytes), LOG_HEAD + len(items) * MIB)
                else:
                    remove(outside.entries(run.survey, portion))
            yield run
        return
    with cleaning(home, Actor.CLEAN, scope, dry_run) as run:
        remove(filter(None, (run.survey.entry(item.name) for item in items if not item.batch)))
        for item in (each for each in items if each.batch):
            if run.purge_item(item):
                run.result.freed_bytes += item.bytes
    yield run


def _run_tool(offer: Offer, taken: Taken, env: Mapping[str, str], dry_run: bool) -> None:
    """What it has freed is what the disk shows, since the tool decides what goes."""
    assert offer.cache
    home, (name, *arguments), (part,) = offer.home, offer.cache.command, offer.parts
    if part.is_held:
        taken.errors.append(f"a process is using {shown(offer.path)}; try again once it has ended")
        return
    taken.freed_bytes = part.item.bytes
    if dry_run:
        return
    program, above = find_program(name, home.top.path, env) or name, os.path.dirname(offer.path)
    search = os.pathsep.join([os.path.dirname(program), env.get("PATH", os.defpath)])  # npm has node beside it
    before = space_at(above).free
    try:
        env = {**env, "PATH": search, "HERMES_HOME": home.top.path}
        running.run([program, *arguments], env, _TOOL_PATIENCE, "tool", heartbeat=home.runtime.run_urgent_work)
    except Error as error:
        taken.errors.append(error.message)
    sync_disk(above)
    taken.freed_bytes = size = min(max(space_at(above).free - before, 0), part.item.bytes)
    if not taken.errors:
        now = home.runtime.clock()
        home.store.ledger.record(Record(now, offer.path, "directory", Action.DELETED, Reason.CLEANED, "clean", size, 0))
        home.store.ledger.flush()
