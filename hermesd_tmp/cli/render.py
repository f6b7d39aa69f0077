"""Results as text for people: aligned, in human units, and with no control characters."""

import json
import re
import time
from collections.abc import Callable, Sequence
from typing import Any

from hermesd_tmp.cli import layout, render_usage
from hermesd_tmp.cli.layout import prose, table, wrap
from hermesd_tmp.cli.render_status import REASONS, bar, status
from hermesd_tmp.protocol import Json
from hermesd_tmp.quantities import format_duration, format_size
from hermesd_tmp.state.origins import Origin
from hermesd_tmp.text import counted, printable, shell_word

_PRUNE_ROWS = 20


def without_arguments(result: Json) -> Json:
    """For a chat, as the arguments of a process may hold a secret."""
    text = json.dumps(result)
    commands = set(re.findall(r'''"command": "((?:[^"\\]|\\.)* (?:[^"\\]|\\.)*)"''', text))
    for command in sorted(commands, key=len, reverse=True):
        if not command.startswith("hermesd-tmp "):
            text = text.replace(command, command.partition(" ")[0])
    return dict(json.loads(text))


def progress_line(report: Json) -> str:
    done = f"{bar(report['done'] / report['total'])} {report['done']:,} of {report['total']:,}"
    return f"{done}, {report['removed']:,} removed, {format_size(report['freed_bytes'])} freed"


def event_line(event: Json) -> str:
    match event["event"]:
        case "job.exited":
            detail = f"{event['name']}, with code {'unknown' if event['code'] is None else event['code']}"
        case "sweep.finished":
            detail = f"removed {counted(event['removed'], 'entry')}, freed {format_size(event['freed_bytes'])}"
        case "space.ok":
            detail = f"{event['path']} has {format_size(event['free_bytes'])} free"
        case name if not name.startswith("entry.") or name == "entry.stuck":
            detail = event["message"].replace("\n", " ")
        case _:
            note = event.get("reason") or event.get("kind")
            detail = event.get("name", "") + (f" ({note})" if note else "")
    colour = (
        layout.YELLOW if event["event"] in ("space.low", "job.paused", "config.bad", "entry.stuck") else layout.CYAN
    )
    name = layout.paint(f"{event['event']:14}", colour)
    return wrap(printable(detail), f"{time.strftime('%T', time.localtime(event['time']))}  {name}  ")


def _owner(row: Json) -> tuple[str, str]:
    origin = Origin.of(row)
    owner = origin.title or origin.owner or "-"
    return f"?{owner}" if origin.owner_uncertain else owner, origin.program or "-"


def _entries(result: Json, head: Sequence[str], cells: Callable[[Json], Sequence[str]], **options: Any) -> list[str]:
    """With the columns OWNER, PROGRAM and NAME after those."""
    rows = [(*cells(entry), *_owner(entry), entry["name"]) for entry in result["entries"]]
    flexible = len(head), len(head) + 1
    lines = table(rows, head=(*head, "OWNER", "PROGRAM", "NAME"), flexible=flexible, colours=REASONS, **options)
    if any(entry.get("owner_uncertain") for entry in result["entries"]):
        lines.append(prose("An owner with ? is uncertain: another's command was running too."))
    return lines


def _span(seconds: float) -> str:
    """On a terminal `3h`, which leaves space for the owner."""
    number, unit = format_duration(seconds).split()
    return f"{number} {unit}" if layout.columns() > 120 else number + ("min" if unit.startswith("min") else unit[0])


def _ls(result: Json) -> str:
    def cells(entry: Json) -> Sequence[str]:
        left = None if entry["expires_at"] is None else entry["expires_at"] - now
        expiry = "-" if left is None else "now" if left <= 0 else f"in {_span(left)}"
        return format_size(entry["bytes"]), entry["kind"], _span(now - entry["last_activity"]), entry["reason"], expiry

    now = result["time"]
    if not result["total"]:
        return "No entry matches." if result.get("is_filtered") else "The cache is empty."
    lines = _entries(result, ("SIZE", "KIND", "IDLE", "REASON", "EXPIRES"), cells, right=(0, 2), optional=(1, 2))
    more = result["total"] - len(result["entries"])
    return "\n".join([*lines, f"and {more:,} more"] if more else lines)


def _history(result: Json) -> str:
    def cells(row: Json) -> Sequence[str]:
        when = time.strftime("%F %R" if layout.columns() > 120 else "%m-%d %R", time.localtime(row["time"]))
        size = format_size(row["bytes"]) if row["bytes"] else "-"
        return when, row["action"], row["reason"], size, "yes" if row["restorable"] else "no"

    if not (result["entries"] or result.get("incidents") or result.get("more")):
        return "Nothing has been removed."
    head = ("WHEN", "ACTION", "REASON", "SIZE", "RESTORABLE" if layout.columns() > 120 else "UNDO")
    lines = _entries(result, head, cells, right=(3,), optional=(1, 3)) if result["entries"] else []
    if incidents := [line for row in result.get("incidents", ()) for line in _incident(row)]:
        lines += ["", *incidents] if lines else incidents
    if result.get("more"):
        lines.append(prose("There are older ones; a higher --limit shows them."))
    return "\n".join(lines)


def _incident(row: Json) -> list[str]:
    when = time.strftime("%m-%d %R", time.localtime(row["time"]))
    title = {"low": "low on space", "pause": f"pause of pid {row['pid']}"}.get(row["kind"], row["kind"])
    lasted = row["until"] and row["until"] > row["time"] and format_duration(row["until"] - row["time"])
    end = f"after {lasted}: {row['end']}" if lasted else row["end"] or "not ended"
    head = f"{when}  {title}{' (mode: watch)' if row['dry_run'] else ''}: {row['path']}"
    return [printable(head), layout.wrap(printable(f"{row['cause']}; {end}"), "  ")]


def _prune(result: Json) -> str:
    dry = result["dry_run"]
    listed = result["entries"] if dry else result["entries"][:_PRUNE_ROWS]
    rows = [
        (format_size(e["bytes"]), e["kind"], f"idle {format_duration(result['time'] - e['last_activity'])}", e["name"])
        for e in listed
    ]
    lines = table(rows, right=(0,))
    if result["removed"] > len(listed):
        lines.append(f"and {result['removed'] - len(listed):,} more")
    removed, freed = counted(result["removed"], "entry"), format_size(result["freed_bytes"])
    summary = f"Would remove {removed} and free {freed}." if dry else f"Removed {removed} and freed {freed}."
    if kept := ", ".join(f"{count:,} {reason}" for reason, count in result["kept"].items()):
        summary += f" Kept {kept}."
    said = [*(row["message"] for row in result.get("held", ())), *_failures(result), summary]
    trashed = [entry for entry in result["entries"] if entry.get("spared")]
    restore = f"restore --profile {result['profile']}" if result.get("profile") else "restore"
    for entry in trashed[:_PRUNE_ROWS]:
        fate = f"{entry['name']} {'would go' if dry else 'went'} to the trash for {format_duration(entry['undo'])}"
        undo = "" if dry else f" To get it back: hermesd-tmp {restore} {shell_word(entry['name'])}"
        said.append(f"{fate}, as {entry['spared']}.{undo}")
    if trashed[_PRUNE_ROWS:]:
        said.append(f"{format_size(result['trashed_bytes'])} {'would go' if dry else 'went'} to the trash in all.")
    if lost := result.get("purged_unsaved"):
        said.append(f"Unsaved work {'would leave' if dry else 'has left'} the trash for good: {', '.join(lost)}.")
    if any(entry["name"].startswith("/") and entry["action"] == "trashed" for entry in result["entries"]):
        said.append(f"What retain {'would take goes' if dry else 'has taken went'} to the trash, for restore.")
    if "arrived" in result["kept"]:
        said.append("What has arrived is new here but has old mtimes; --age-by mtime removes it too.")
    return "\n".join([*lines, prose(*said)])


def _failures(result: Json) -> list[str]:
    return [f"Could not remove {error['name']}: {error['error']}" for error in result["errors"]]


def _adopt(result: Json) -> str:
    entries, where = result["entries"], result["path"]
    if not entries:
        return prose(f"Hermes has left nothing of yours in {where}.")
    rows = [
        (
            format_size(e["bytes"]),
            _span(result["time"] - e["last_activity"]),
            ("deleted" if e["kind"] == "snapshot" or not result["undo"] else "moved") if e["removed"] else e["reason"],
            e["name"],
        )
        for e in entries
    ]
    due = [e for e in entries if e["removed"] or (result["dry_run"] and not e["keep"])]
    what = f"{counted(len(due), 'expired entry')} ({format_size(sum(e['bytes'] for e in due))})"
    fate = (
        "to the trash, but for shell snapshots, which are deleted"
        if result["undo"]
        else "away for good, as undo is off"
    )
    summary = f"With --yes, it moves {what} {fate}." if result["dry_run"] else f"Moved {what} {fate}."
    summary = summary if due else "None has expired." if result["dry_run"] else "Nothing was moved."
    held = [e["message"] for e in entries if e["holds"]]
    lines = table(rows, head=("SIZE", "IDLE", "REASON", f"NAME IN {where}"), right=(0, 1), colours=REASONS)
    return "\n".join([*lines, prose(*held, *_failures(result), summary)])


def _release(result: Json) -> str:
    if result["deleted"]:
        return prose(f"Deleted {result['path']} and freed {format_size(result['freed_bytes'])}.")
    return prose(f"Released {result['path']}; its files stay.")


def _pin(result: Json) -> str:
    until = time.strftime("%F %R", time.localtime(result["until"])) if result["until"] else "you unpin it"
    return prose(f"Pinned {result['name']} until {until}.")


def _jobs(rows: list[Json], sentence: str) -> str:
    return prose(*map(sentence.format_map, rows)) or "Nothing is paused."


RENDERERS: dict[str, Callable[[Json], str]] = {
    "release": _release,
    "status": status,
    "ls": _ls,
    "du": render_usage.du,
    "trend": render_usage.trend,
    "clean": render_usage.clean,
    "explain": lambda result: prose(result["message"]),
    "history": _history,
    "prune": _prune,
    "rm": _prune,
    "adopt": _adopt,
    "pin": _pin,
    "unpin": lambda r: prose(f"Unpinned {r['name']}." if r["was_pinned"] else f"{r['name']} had no pin."),
    "resume": lambda result: _jobs(result["resumed"], "Resumed pid {pid} ({command})."),
    "stop": lambda result: _jobs(result["stopped"], "Ended pid {pid} ({command}). No file was removed."),
    "restore": lambda result: prose(*(f"Restored {path}" for path in result["paths"])),
}
