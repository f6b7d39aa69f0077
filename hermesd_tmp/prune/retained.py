"""What the rules of `retain` match, and sweeping it. Of several rules that reach a path, the longest age counts.

No symlink is followed but one to a home itself, and no mount is entered. Nothing goes where the trash cannot take it.
"""

import dataclasses
import glob
import os
from collections.abc import Iterator
from dataclasses import dataclass

from hermesd_tmp import names
from hermesd_tmp.cache.home import Home
from hermesd_tmp.events import Topic
from hermesd_tmp.linux import mounts, tree
from hermesd_tmp.prune import outside
from hermesd_tmp.prune.account import Actor, Result
from hermesd_tmp.prune.cleanup import cleaning
from hermesd_tmp.prune.scan import Scope
from hermesd_tmp.prune.verdict import Reason
from hermesd_tmp.quantities import format_duration, format_size
from hermesd_tmp.settings.retain import Rule, matches
from hermesd_tmp.text import counted, escape, shown

_ANNOUNCED = "retain"  # in the ledger: the rules that a sweep has seen


@dataclass(slots=True)
class Outcome:
    """Of one rule."""

    pattern: str
    max_age: float
    entries: int = 0
    removed: int = 0
    bytes: int = 0
    skipped: str | None = None  # why some or all of it was

    def __str__(self) -> str:
        what = f"{self.removed:,} of them ({format_size(self.bytes)}) idle for {format_duration(self.max_age)}"
        return f"{self.pattern} matches {counted(self.entries, 'entry')}, {what}"


def sweep(home: Home, actor: Actor, scope: Scope, total: Result, dry_run: bool, for_good: bool) -> list[Outcome]:
    """Adds to `total`. The first timed sweep that sees a rule only says what it would take."""
    written, outcomes = home.settings.retain, []
    announced = (home.store.ledger.get(_ANNOUNCED) or []) if written or actor is Actor.TIMER else []
    for rule, resolved in zip(written, rules := rules_of(home), strict=True):
        is_new = actor is Actor.TIMER and list(rule) not in announced
        outcome, paths = Outcome(escape(rule.glob), rule.age), []
        for path in _matching(home, resolved, outcome):
            outcome.entries += 1
            if not any(each.age > rule.age and each.overlaps(path) for each in rules):
                paths.append(path)
        for roots, portion in outside.in_portions(home, paths):
            within = dataclasses.replace(scope, max_age=rule.age, roots=roots)
            with cleaning(home, actor, within, dry_run or is_new) as run:
                for batch in outside.batches(run.survey, portion):
                    run.remove(batch, for_good)
            run.result.kept[Reason.ACTIVE] += run.survey.plainly_active
            outcome.removed += run.result.removed
            outcome.bytes += run.result.freed_bytes + run.result.trashed_bytes
            if not is_new:
                total.add(run.result)
        if is_new:
            said = f"The new retain rule {outcome}; it acts from the next sweep on"
            home.emit(Topic.CONFIG_WARNING, f"{said}. But {outcome.skipped}" if outcome.skipped else said)
        outcomes.append(outcome)
    if actor is Actor.TIMER and announced != [list(rule) for rule in written]:
        home.store.ledger.put(_ANNOUNCED, [list(rule) for rule in written])
    return outcomes


def rules_of(home: Home) -> list[Rule]:
    """With the real path of the home that each starts in."""

    def resolved(rule: Rule) -> Rule:
        for top in (home.path, home.top.path, os.path.expanduser("~")):
            real = os.path.realpath(top)
            for spelt in (top, f"{os.path.realpath(os.path.dirname(top))}/{os.path.basename(top)}"):
                if rule.glob.startswith(start := f"{glob.escape(spelt)}/"):
                    return rule._replace(glob=f"{glob.escape(real)}/{rule.glob[len(start) :]}")
        return rule

    return list(map(resolved, home.settings.retain))


def entry_at(home: Home, path: str) -> tuple[str, float] | None:
    """The name and the age limit of the entry that a real path lies in, if a rule matches one."""
    rules, parts = sorted(rules_of(home), key=lambda rule: -rule.age), path.split("/")
    for rule in rules:
        if len(parts) >= len(rule.parts) and rule.overlaps(path):
            name = "/".join(parts[: len(rule.parts)])
            return name, next(each.age for each in rules if each.overlaps(name))
    return None


def has_undo(home: Home, directory: str) -> bool:
    """Or the user wants none."""
    return not home.settings.undo or home.store.trash.can_take_from(directory, home.store.trash.own_places)


def _matching(home: Home, rule: Rule, outcome: Outcome) -> Iterator[str]:
    own = [f"{each}/" for each in (*(root.real_path for root in home.caches.managed()), *home.store.trash.places())]
    level = [""]
    for part in rule.parts[1:-1]:
        level = [path for directory in level for path in _children(home, directory, part, outcome, must_enter=True)]
    for directory in level:
        if not has_undo(home, directory):
            outcome.skipped = f"nothing goes in {shown(directory)}, as the trash lies on another mount"
            continue
        paths = _children(home, directory, rule.parts[-1], outcome, must_enter=False)
        yield from (
            path for path in paths if not any(top.startswith(f"{path}/") or path.startswith(top) for top in own)
        )


def _children(home: Home, directory: str, part: str, outcome: Outcome, must_enter: bool) -> Iterator[str]:
    """A wildcard passes over a mount, and over a folder with a keep marker."""
    home.runtime.run_urgent_work()
    try:
        home.reach.check(directory)
        found = tree.list_at(directory or "/")
    except OSError as error:
        outcome.skipped = f"{shown(directory)} cannot be read ({error.strerror})"
        return
    if names.GIT in found and glob.has_magic(part[:1]):
        outcome.skipped = f"{shown(directory)} is a git checkout, where a rule has to spell out how the names start"
        return
    for name, is_directory in found.items() if names.KEEP_MARKER not in found else ():
        if not matches(name, part) or name == names.GIT:
            continue
        path = f"{directory}/{name}"
        if not must_enter or (is_directory and not (glob.has_magic(part) and path in mounts.table().at)):
            yield path
        elif not is_directory and os.path.islink(path):
            outcome.skipped = f"{shown(path)} is a symlink, which is not followed"
