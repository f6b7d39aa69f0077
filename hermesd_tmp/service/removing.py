"""Removal of what a person has named: entries of the cache, and Hermes's leftovers outside it."""

import functools
import math
import os
from collections.abc import Callable, Sequence

from hermesd_tmp.cache.home import Env, Home
from hermesd_tmp.cache.homes import Homes
from hermesd_tmp.errors import Error
from hermesd_tmp.names import is_within
from hermesd_tmp.protocol import Json, plain
from hermesd_tmp.prune import leftovers
from hermesd_tmp.prune.account import LISTED, Actor
from hermesd_tmp.prune.cleanup import Cleanup, cleaning
from hermesd_tmp.prune.entry import Entry
from hermesd_tmp.prune.scan import Scope
from hermesd_tmp.prune.verdict import Evidence, Reason
from hermesd_tmp.report import entries, naming
from hermesd_tmp.service.spans import Span
from hermesd_tmp.settings.resolve import candidates
from hermesd_tmp.state.origins import Origin
from hermesd_tmp.text import escape, printable, shown


def remove(home: Home, patterns: Sequence[str], owner: str, span: Span, dry_run: bool, asker: int, env: Env) -> Json:
    """Every name is checked before anything goes."""
    if not patterns and not owner:
        raise Error("invalid_params", "there is nothing to remove", "give an entry's name, a glob or an owner")
    present, held, has_found = functools.cache(lambda: naming.in_cache(home)), list[Json](), False
    chosen = {name for pattern in patterns for name in _meant(home, pattern, present)} if patterns else set(present())
    with cleaning(home, Actor.RM, Scope(asker, env, max_age=-math.inf), dry_run) as run:
        survey = run.survey
        wanted = (name for name in sorted(chosen) if not owner or survey.origins.of(name).belongs_to(owner))
        for entry in filter(None, map(survey.entry, wanted)):
            home.runtime.run_urgent_work()
            origin, has_found = survey.origins.of(entry.facts.name), True
            if owner and origin.owner_uncertain:
                entry.facts.holds.setdefault(Reason.UNSURE, Evidence("it may be another's; remove it by its name"))
            if not span.has(entry.facts):
                run.result.kept[Reason.ACTIVE] += 1
            elif not run.remove([entry]) and entry.facts.name not in run.account.failures and len(held) < LISTED:
                held.append(_kept(run, entry, origin))
    if owner and not has_found:
        raise Error("not_found", f"no such entry belongs to {shown(owner)}", "hermesd-tmp ls shows the owners")
    return dict(plain(run.result), held=held)


def adopt(homes: Homes, home: Home, directory: str, dry_run: bool, asker: int, env: Env) -> Json:
    home.reach.check(directory)
    real, served = os.path.realpath(directory), homes.discover()
    if not os.path.isdir(real):
        raise Error("not_found", f"{shown(directory)} is not a directory", "name the one that Hermes has written to")
    if any(is_within(real, root.real_path) for each in served for root in each.caches.managed()):
        raise Error("invalid_params", f"{shown(directory)} is managed already", "use hermesd-tmp prune or rm there")
    named = [found.path for each in served for found in candidates(each.live.current(), env or {}) if not found.flaw]
    chosen = [home.reach.resolve(path) or path for path in (*named, home.top.path)]
    root, rows = home.caches.root_of(f"{real.rstrip('/')}/"), list[Json]()
    with cleaning(home, Actor.ADOPT, Scope(asker, env, roots=[root], thorough=True), dry_run) as run:
        for opened in run.survey.folders.roots:
            for entry in leftovers.entries(run.survey, opened, chosen):
                before = run.result.removed
                if dry_run or run.survey.judge(entry).keep:
                    run.remove([entry], for_good=True)
                else:
                    run.adopt(entry)
                moved = {"name": escape(entry.stem), "removed": run.result.removed > before and not dry_run}
                row = _kept(run, entry, Origin())
                rows.append(row | moved | {"message": row["message"] if row["keep"] else ""})
    return dict(plain(run.result), entries=rows, path=escape(real), undo=run.survey.settings.undo)


def _meant(home: Home, pattern: str, present: Callable[[], list[str]]) -> list[str]:
    """A path inside an entry, or a symlink to one, must not stand for all of it here."""
    path, match = naming.path_named(home, pattern), naming.matcher(home, pattern)
    if found := naming.exactly(home, path) or [name for name in present() if match(name)]:
        if pattern.startswith("/") and os.path.basename(path) != os.path.basename(os.path.normpath(pattern)):
            raise Error("invalid_params", f"{shown(pattern)} is a symlink to {shown(path)}", "name that entry itself")
        return found
    if (name := home.caches.name_at(path)) in present():
        message = f"{shown(pattern)} is only a part of the entry {shown(name)}"
        raise Error("invalid_params", message, "name the entry itself, if all of it is to go")
    raise Error("not_found", f"{shown(pattern)} matches no entry", "see hermesd-tmp ls")


def _kept(run: Cleanup, entry: Entry, origin: Origin) -> Json:
    verdict = run.survey.judge(entry)
    hold = entry.facts.holds.get(verdict.reason)
    verdict = verdict if math.isfinite(verdict.expires_at or 0) else verdict._replace(expires_at=None)
    detail = hold.detail if hold else "it is not idle" if verdict.keep else "it has just changed"
    return entries.answer(entry, verdict, origin, False, f"{shown(entry.facts.name)}: kept, as {printable(detail)}.")
