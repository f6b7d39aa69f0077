"""The words of each notice. They may leave the machine, so they hold no argument of a process or value of a setting."""

import os
import re
from collections.abc import Sequence

from hermesd_tmp.cache.home import Home
from hermesd_tmp.errors import Error
from hermesd_tmp.notify.episodes import Notice, State
from hermesd_tmp.protocol import Json, plain
from hermesd_tmp.quantities import format_size
from hermesd_tmp.report.alerts import Alert
from hermesd_tmp.report.stuck import problem_of
from hermesd_tmp.text import counted, escape, named, printable, some_of

_TITLES = {
    State.PAUSED: "A job that was filling the disk is paused",
    State.LOW: "A disk is nearly full",
    State.EVICTED: "Temp files were deleted early, to make room",
    State.TRIMMED: "A log that was filling the disk has been trimmed",
    State.FILLING: "A disk will be full within the hour",
    State.GROWING: "A disk will be full within days",
}
_LISTED = 3
TEST = Notice(State.TEST, "A test notice", "A full disk or a paused job would be reported here.")


def of_disk(alert: Alert, states: set[State]) -> Notice:
    state, lines = next(state for state in State if state in states), alert.findings()
    *advice, last = alert.what_to_do()
    lead, _, command = last.partition("run: ")
    lines.append(" ".join([*advice, f"{lead}run:" if command else lead]))
    fields = {"path": alert.path, "free_bytes": alert.free_bytes}
    if culprit := alert.culprit:
        fields |= {"name": culprit.name, "file": culprit.path, "pid": culprit.pid, **plain(culprit.origin)}
    return Notice(state, _TITLES[state], "\n".join(lines), command, fields)


def all_clear(path: str, free: int) -> Notice:
    message = f"The disk under {named(path)} has {format_size(free)} free."
    return Notice(State.OK, "The disk has room again", message, "", {"path": path, "free_bytes": free})


def of_config(home: Home, problem: Error | None) -> Notice:
    if problem is None:
        return Notice(State.OK, "Temp files are pruned again", f"The config of {named(escape(home.path))} is good.")
    cause = re.sub('".*"', '"..."', printable(problem.message))
    message = f"{cause}.\nNothing is removed until that is fixed, even from a full disk. For the fix, run:"
    return Notice(State.CONFIG, "A bad config has paused pruning", message, home.command("doctor"))


def of_budget(home: Home, evicted: Sequence[tuple[str, int]]) -> Notice:
    """Names and bytes."""
    names, sizes = zip(*evicted, strict=True)
    what = f"{counted(len(sizes), 'entry')} ({format_size(sum(sizes))})"
    message = f"{named(escape(home.caches.current.path))} was over max_size, so {what} went."
    message += f"\nGone for good: {some_of(names, len(names))}. For the whole list, run:"
    return Notice(State.EVICTED, _TITLES[State.EVICTED], message, home.command("history"))


def of_stuck(home: Home, rows: Sequence[Json]) -> Notice:
    lines = [f"{problem_of(row).message}." for row in rows[:_LISTED]]
    if len(rows) > _LISTED:
        lines.append(f"{len(rows) - _LISTED} more are stuck too.")
    lines.append(
        f"To end this: {rows[0]['fix']}.\nFor all the details, run:" if len(rows) == 1 else "For the fixes, run:"
    )
    return Notice(State.STUCK, "Old temp files do not go", "\n".join(lines), home.command("doctor"), rows[0])


def on_the_wire(notice: Notice, home: Home, now: float) -> Json:
    words = {"state": str(notice.state), "title": notice.title, "message": notice.message, "command": notice.command}
    return {**notice.fields, **words, "time": now, "home": escape(home.path), "host": printable(os.uname().nodename)}
