"""Large entries that should have gone a week ago, and will not go by themselves."""

import contextlib
import math
import os
import stat
from collections.abc import Callable, Iterator

from hermesd_tmp import names
from hermesd_tmp.cache.caches import Caches
from hermesd_tmp.cache.home import Home
from hermesd_tmp.errors import Error
from hermesd_tmp.events import Problem, Topic
from hermesd_tmp.linux import process, tree
from hermesd_tmp.protocol import Json, plain
from hermesd_tmp.prune.account import FAILURES
from hermesd_tmp.prune.entry import Entry
from hermesd_tmp.prune.scan import Scope, Survey, surveying
from hermesd_tmp.prune.verdict import WANTED, Evidence, Reason
from hermesd_tmp.quantities import DAY, MIB, format_duration, format_size
from hermesd_tmp.state.origins import Origin
from hermesd_tmp.text import escape, named, printable, shell_word, unescape

_TOLD = "stuck"  # in the ledger: the paths that have had their notice
_MOST = 20
STUCK_SIZE, STUCK_AFTER = 10 * MIB, 7 * DAY


def review(home: Home) -> None:
    """Among the entries that the inventory has measured, and what the last sweep could not remove."""
    ledger, cutoff = home.store.ledger, home.runtime.clock() - home.settings.max_age - STUCK_AFTER
    failures, told = ledger.get(FAILURES) or {}, ledger.get(_TOLD) or []
    try:
        rows = [*_entries(home, cutoff, failures), *_remains(home, cutoff, failures)]
    except (OSError, Error):  # another process is at work, so the last ones stand
        return
    home.inventory.publish(stuck=sorted(rows, key=lambda row: -row["bytes"])[:_MOST])
    new = [row for row in home.inventory.summary.stuck if row["path"] not in told]
    if home.runtime.is_daemon and (new or not all(map(_exists, told))):
        ledger.put(_TOLD, [*filter(_exists, told), *(row["path"] for row in new)])
        ledger.flush()
        for row in new:
            home.emit(Topic.ENTRY_STUCK, str(problem_of(row)), **row)


def standing(home: Home) -> list[Json]:
    """Without those that have been removed or pinned since."""
    rows = home.inventory.summary.stuck
    return [row for row in rows if _exists(row["path"]) and not home.store.pins.get(unescape(row["name"]))]


def problem_of(row: Json) -> Problem:
    origin = Origin.of(row)
    facts = format_size(row["bytes"])
    if origin:
        facts += f", made {origin.phrase()}"
    idle = format_duration(row["idle_seconds"])
    message = f"{named(row['name'])} ({facts}) is stuck: idle for {idle}, but {row['cause']}"
    return Problem("stuck", printable(message), row["fix"])


def _entries(home: Home, cutoff: float, failures: dict[str, str]) -> Iterator[Json]:
    large = [name for name, record in home.inventory.records.items() if record.all_bytes > STUCK_SIZE]
    warmed = home.store.ledger.notes() if large else {}
    if not (old := [name for name in large if name in warmed or _mtime(home.caches, name) <= cutoff]):
        return
    with surveying(home, Scope(thorough=True, patience=1)) as survey:
        for entry in filter(None, map(survey.entry, old)):
            facts = entry.facts
            last = max(facts.modified, facts.arrived, facts.used if Reason.LEASED in facts.holds else facts.held)
            if last <= cutoff and entry.size.bytes > STUCK_SIZE and (why := _why(home, survey, entry, failures)):
                path = f"{entry.opened.path}/{next(iter(entry.members))}"
                yield _row(facts.name, path, entry.size.bytes, survey.now - last, why, survey.origins.of(facts.name))


def _why(home: Home, survey: Survey, entry: Entry, failures: dict[str, str]) -> tuple[str, str] | None:
    """The cause and the fix. A pin, a directory of the user's and a ttl are all as somebody wanted it."""
    name, reason = entry.facts.name, survey.judge(entry).reason
    if (hold := entry.facts.holds.get(reason)) is None:
        return _undeletable(home.caches.path_of(name), failures[name]) if name in failures else None
    if reason in WANTED or hold.until:
        return None
    word = shell_word(escape(name))
    keep = f"{home.command('pin')} {word} keeps it"
    if reason is Reason.MOUNT:
        return hold.detail, f"unmount or delete that, and it goes; or {keep}"
    if reason is Reason.LEASED:
        return _without_command(hold), f"{home.command('release')} {word} lets it go, and {keep}"
    return _without_command(hold), f"{home.command('explain')} {word} says more, and {keep}"


def _without_command(hold: Evidence) -> str:
    if not hold.pid:
        return hold.detail
    what = (
        "a process has it as an argument" if hold.how == "argument" else hold.detail.partition(f" (pid {hold.pid}, ")[0]
    )
    return f"{what} (pid {hold.pid}, {process.program_of(hold.pid) or '?'})"


def _remains(home: Home, cutoff: float, failures: dict[str, str]) -> Iterator[Json]:
    """What has left the cache and could not be deleted."""
    for path in (path for path in failures if path.startswith("/")):
        size = tree.size_at(path, home.runtime.heartbeat).bytes
        if size > STUCK_SIZE and (written := _last_written(path, home.runtime.heartbeat)) <= cutoff:
            last = os.path.basename(path)
            name = last.replace(names.STAGING_PREFIX, "").rpartition("-")[0] or last
            yield _row(name, path, size, home.runtime.clock() - written, _undeletable(path, failures[path]), Origin())


def _last_written(path: str, heartbeat: Callable[[], None]) -> float:
    """By its files, since removal has changed its directories."""
    times = [0.0]

    def add(_: int, batch: dict[str, os.stat_result]) -> None:
        times[:] = [max([*times, *(each.st_mtime for each in batch.values() if not stat.S_ISDIR(each.st_mode))])]

    with contextlib.suppress(OSError):  # a part is closed to us, which is why it has stayed
        tree.stats_at(path, add, heartbeat)
    return times[0]


def _undeletable(path: str, failure: str) -> tuple[str, str]:
    cause = f"it cannot be removed ({failure.split('; ')[0].rpartition(': ')[2]})"
    return cause, f"look in {named(escape(path))} for another owner or an immutable attribute; each sweep tries again"


def _row(name: str, path: str, size: int, idle: float, why: tuple[str, str], origin: Origin) -> Json:
    row = {"name": escape(name), "path": escape(path), "bytes": size, "idle_seconds": int(idle)}
    return {**row, "cause": why[0], "fix": why[1], **plain(origin)}


def _mtime(caches: Caches, name: str) -> float:
    return next((found.st_mtime for found in caches.members_of(name).values() if found), math.inf)


def _exists(escaped: str) -> bool:
    return os.path.lexists(unescape(escaped))
