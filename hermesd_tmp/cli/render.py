"""Results as text for people: aligned, in human units, and with no control characters."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from hermesd_tmp.rules.text import counted, printable
from hermesd_tmp.rules.units import format_duration, format_size

Json = dict[str, Any]
_BAR = 24
_PRUNE_ROWS = 20


def table(rows: Sequence[Sequence[str]], right: Sequence[int] = ()) -> list[str]:
    """The last column is not padded, so a long or wide name there disturbs nothing."""
    widths = [max(len(row[column]) for row in rows) for column in range(len(rows[0]) - 1)] if rows else []
    lines = []
    for *cells, last in rows:
        padded = [cell.rjust(widths[n]) if n in right else cell.ljust(widths[n]) for n, cell in enumerate(cells)]
        lines.append("  ".join([*padded, printable(last)]).rstrip())
    return lines


def bar(share: float) -> str:
    filled = round(_BAR * min(max(share, 0), 1))
    return f"[{'#' * filled}{'-' * (_BAR - filled)}]"


def progress_line(report: Json) -> str:
    done = f"{bar(report['done'] / report['total'])} {report['done']:,} of {report['total']:,}"
    return f"{done}, {report['removed']:,} removed, {format_size(report['freed_bytes'])} freed"


def event_line(event: Json) -> str:
    match event["event"]:
        case "job.exited":
            detail = f"{event['name']}, with code {'unknown' if event['code'] is None else event['code']}"
        case "sweep.finished":
            detail = f"removed {counted(event['removed'], 'entry')}, freed {format_size(event['freed_bytes'])}"
        case "space.low" | "job.paused" | "job.resumed":
            detail = event["message"]
        case "space.ok":
            detail = f"{event['path']} has {format_size(event['free_bytes'])} free"
        case _:
            note = event.get("reason") or event.get("kind")
            detail = event.get("name", "") + (f" ({note})" if note else "")
    return f"{time.strftime('%T', time.localtime(event['time']))}  {event['event']:14}  {printable(detail)}"


def _ls(result: Json) -> str:
    def expiry(entry: Json) -> str:
        if entry["expires_at"] is None:
            return "-"
        return "now" if entry["expires_at"] <= now else f"in {format_duration(entry['expires_at'] - now)}"

    now, entries = result["time"], result["entries"]
    if not result["total"]:
        return "The cache is empty."
    rows = [
        (
            format_size(e["bytes"]),
            e["kind"],
            format_duration(now - e["last_activity"]),
            e["reason"],
            expiry(e),
            e["name"],
        )
        for e in entries
    ]
    lines = table([("SIZE", "KIND", "IDLE", "REASON", "EXPIRES", "NAME"), *rows], right=(0, 2))
    more = result["total"] - len(entries)
    return "\n".join([*lines, f"and {more:,} more"] if more else lines)


def _history(result: Json) -> str:
    rows = [
        (
            time.strftime("%F %R", time.localtime(e["time"])),
            e["action"],
            e["reason"],
            format_size(e["bytes"]) if e["bytes"] else "-",
            "yes" if e["restorable"] else "no",
            e["name"],
        )
        for e in result["entries"]
    ]
    head = ("WHEN", "ACTION", "REASON", "SIZE", "RESTORABLE", "NAME")
    return "\n".join(table([head, *rows], right=(3,))) if rows else "Nothing has been removed."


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
    lines += [f"Could not remove {printable(error['name'])}: {error['error']}" for error in result["errors"]]
    removed, freed = counted(result["removed"], "entry"), format_size(result["freed_bytes"])
    summary = f"Would remove {removed} and free {freed}." if dry else f"Removed {removed} and freed {freed}."
    if kept := ", ".join(f"{count:,} {reason}" for reason, count in result["kept"].items()):
        summary += f" Kept {kept}."
    for entry in (e for e in result["entries"] if e.get("action") == "trashed"):
        name = printable(entry["name"])
        summary += f"\n{name} has unsaved work, so it {'would go' if dry else 'went'} to the trash for 30 days"
        summary += "." if dry else f": hermesd-tmp restore {name}"
    if "arrived" in result["kept"]:
        summary += "\nWhat has arrived is new here but has old mtimes; --age-by mtime removes it too."
    return "\n".join([*lines, summary])


def _status(result: Json) -> str:
    now, system = result["time"], result["filesystem"]
    medium = f"{system['type'] or 'unknown file system'}, {'in RAM' if system['ram'] else 'on disk'}"
    owner = "managed" if result["managed"] else "yours, never pruned"
    sections = {
        "Temp files": [f"{result['path']} ({result['source']}; {medium}; {owner})"],
        "Its disk": [_disk(system)] if system["total_bytes"] != result["total_bytes"] else [],
        "Cache disk" if system["total_bytes"] != result["total_bytes"] else "Disk": [_cache_disk(result)],
        "Cache": [
            f"{format_size(result['bytes'])} in {counted(result['entries'], 'entry')}",
            *table(
                [
                    (format_size(row["bytes"]), f"{row['entries']:,}", kind)
                    for kind, row in sorted(result["kinds"].items(), key=lambda item: -item[1]["bytes"])
                ],
                right=(0, 1),
            ),
        ],
        "Paused": [f"pid {row['pid']} ({row['command']}), writing {row['path']}" for row in result.get("paused", ())],
        "Largest": _largest(result),
        "Trash": [f"{format_size(result['trash']['bytes'])} in {counted(result['trash']['entries'], 'entry')}"],
        "Scratch": [_scratch(result["scratch"])] if result["scratch"] else [],
        "Last sweep": [_last_sweep(result["last_sweep"], now)],
        "Next sweep": [_next_sweep(result, now)],
        "Daemon": [f"pid {result['daemon']['pid']}, watching by {result['watcher']['mode']}"]
        if result["daemon"]
        else [],
    }
    rows = [(title if not n else "", line) for title, lines in sections.items() for n, line in enumerate(lines)]
    return "\n".join(table(rows))


def _disk(space: Json) -> str:
    used = 1 - space["free_bytes"] / space["total_bytes"] if space["total_bytes"] else 0
    return (
        f"{bar(used)} {used:.0%} used, {format_size(space['free_bytes'])} free of {format_size(space['total_bytes'])}"
        + (" (your quota)" if space.get("quota") else "")
    )


def _cache_disk(result: Json) -> str:
    mark = f", mark {format_size(result['min_free_bytes'])}" if result["min_free_bytes"] else ""
    return _disk(result) + mark + (", LOW" if result["pressure"] else "")


def _largest(result: Json) -> list[str]:
    rows = [(row["bytes"], f"{row['entries']:,} entries", f"{row['prefix']}*") for row in result["families"]]
    for row in result["largest"]:
        # One of many alike is shown on its own only if it stands out.
        family = next((f for f in result["families"] if row["name"].startswith(f["prefix"])), None)
        if row["growth"] or not family or row["bytes"] > 3 * family["bytes"] / family["entries"]:
            growth = f" (growing by {format_size(row['growth'])}/s)" if row["growth"] else ""
            rows.append((row["bytes"], row["reason"] or "-", row["name"] + growth))
    return table([(format_size(size), *rest) for size, *rest in sorted(rows, reverse=True)[:10]], right=(0,))


def _scratch(scratch: Json) -> str:
    state = "managed" if scratch["managed"] else "not managed; add scratch to hermesd_tmp.manage"
    return f"{format_size(scratch['bytes'])} ({state})"


def _last_sweep(sweep: Json | None, now: float) -> str:
    if sweep is None:
        return "none yet"
    return f"{format_duration(now - sweep['time'])} ago, removed {counted(sweep['removed'], 'entry')}"


def _next_sweep(result: Json, now: float) -> str:
    if not result["daemon"]:
        return "none: no daemon is running (hermesd-tmp install starts one)"
    due = result["next_sweep"]
    return "paused until the config is fixed" if due is None else f"in {format_duration(due - now)}"


def _release(result: Json) -> str:
    if result["deleted"]:
        return f"Deleted {printable(result['path'])} and freed {format_size(result['freed_bytes'])}."
    return f"Released {printable(result['path'])}; its files stay."


def _pin(result: Json) -> str:
    until = time.strftime("%F %R", time.localtime(result["until"])) if result["until"] else "you unpin it"
    return f"Pinned {printable(result['name'])} until {until}."


def _resume(result: Json) -> str:
    lines = [printable(f"Resumed pid {row['pid']} ({row['command']}).") for row in result["resumed"]]
    return "\n".join(lines) or "Nothing is paused."


RENDERERS: dict[str, Callable[[Json], str]] = {
    "release": _release,
    "status": _status,
    "ls": _ls,
    "explain": lambda result: printable(result["message"]),
    "history": _history,
    "prune": _prune,
    "pin": _pin,
    "unpin": lambda r: printable(f"Unpinned {r['name']}." if r["was_pinned"] else f"{r['name']} had no pin."),
    "resume": _resume,
    "restore": lambda result: "\n".join(f"Restored {printable(path)}" for path in result["paths"]),
}
