"""`status` as text for people."""

import fnmatch

from hermesd_tmp.cli import layout
from hermesd_tmp.cli.layout import table, wrap
from hermesd_tmp.protocol import Json
from hermesd_tmp.prune.verdict import HOLDS
from hermesd_tmp.quantities import format_duration, format_size
from hermesd_tmp.state.origins import Origin
from hermesd_tmp.text import counted, printable

_BAR = 16
_TITLE = 12
REASONS = dict.fromkeys(map(str, HOLDS), layout.CYAN) | {"expired": layout.YELLOW, "unsure": layout.YELLOW}


def bar(share: float) -> str:
    filled = round(_BAR * min(max(share, 0), 1))
    return f"[{'#' * filled}{'-' * (_BAR - filled)}]"


def status(result: Json) -> str:
    now, system = result["time"], result["filesystem"]
    medium = f"{system['type'] or 'unknown file system'}, {'in RAM' if system['ram'] else 'on disk'}"
    owner = "managed" if result["managed"] else "yours, never pruned"
    is_apart, daemon = system["total_bytes"] != result["total_bytes"], result["daemon"]
    sections = {
        "Temp files": [f"{result['path']} ({result['source']}; {medium}; {owner})"],
        "Its disk": [_disk(system)] if is_apart else [],
        "Cache disk" if is_apart else "Disk": [_cache_disk(result)],
        "Reserve": [_reserve(result["reserve"])] if "reserve" in result else [],
        "Mode": ["watch: nothing is removed, trimmed or paused unasked"] if result.get("mode") == "watch" else [],
        "Cache": [f"{format_size(result['bytes'])} in {counted(result['entries'], 'entry')}"],
        "Paused": [f"pid {row['pid']} ({row['command']}), writing {row['path']}" for row in result.get("paused", ())],
        "Largest": [],
        "Trash": [f"{format_size(result['trash']['bytes'])} in {counted(result['trash']['entries'], 'entry')}"],
        "Scratch": [_scratch(result["scratch"])] if result["scratch"] else [],
        "Last sweep": [_last_sweep(result["last_sweep"], now)],
        "Next sweep": [_next_sweep(result, now)],
        "Daemon": [f"pid {daemon['pid']}, watching by {result['watcher']['mode']}"] if daemon else [],
    }
    kinds = sorted(result["kinds"].items(), key=lambda item: -item[1]["bytes"])
    rows = [(format_size(row["bytes"]), f"{row['entries']:,}", kind) for kind, row in kinds]
    lines, laid_out = [], {"Cache": table(rows, right=(0, 1)), "Largest": _largest(result)}
    for title, sentences in sections.items():
        for number, part in enumerate([*sentences, *laid_out.get(title, ())]):
            heading = "" if number else title
            label = layout.paint(heading, layout.BOLD) + " " * (_TITLE - len(heading))
            line = wrap(printable(part), label) if number < len(sentences) else label + part
            lines.append(line.replace("LOW", layout.paint("LOW", layout.RED)) if title.endswith("isk") else line)
    return "\n".join(lines)


def _disk(space: Json) -> str:
    used = 1 - space["free_bytes"] / space["total_bytes"] if space["total_bytes"] else 0
    return (
        f"{bar(used)} {used:.0%} used, {format_size(space['free_bytes'])} free of {format_size(space['total_bytes'])}"
        + (" (your quota)" if space.get("quota") else "")
    )


def _cache_disk(result: Json) -> str:
    mark = f", mark {format_size(result['min_free_bytes'])}" if result["min_free_bytes"] else ""
    return _disk(result) + mark + (", LOW" if _is_low(result) else "")


def _reserve(reserve: Json) -> str:
    if reserve["off"]:
        return f"none, because {reserve['off']}"
    if reserve["bytes"] == reserve["wanted_bytes"]:
        return f"{format_size(reserve['bytes'])} set aside for a full disk"
    held = f"{format_size(reserve['bytes'])} of {format_size(reserve['wanted_bytes'])}"
    return f"{held}; the daemon takes the rest while the disk is over its mark"


def _is_low(result: Json) -> bool:
    """`pressure` may be that of another disk."""
    is_named = any(not alert["forecast"] and alert["path"] == result["cache"] for alert in result["alerts"])
    return bool(is_named or result["free_bytes"] < result["min_free_bytes"])


def _largest(result: Json) -> list[str]:
    rows = [(row["bytes"], f"{row['entries']:,} entries", f"{row['prefix']}*", "") for row in result["families"]]
    for row in result["largest"]:
        # One of many alike is shown on its own only if it stands out.
        family = next((f for f in result["families"] if fnmatch.fnmatchcase(row["name"], f"{f['prefix']}*")), None)
        if row["growth"] or not family or row["bytes"] > 3 * family["bytes"] / family["entries"]:
            growth = [f"growing by {format_size(row['growth'])}/s"] if row["growth"] else []
            made = [f"made {origin.phrase()}"] if (origin := Origin.of(row)) else []
            rows.append((row["bytes"], row["reason"] or "-", row["name"], ", ".join(growth + made)))
    lines, rows = [], sorted(rows, reverse=True)[:10]
    size_width = _TITLE + max((len(format_size(row[0])) for row in rows), default=0)
    reason_width = max((len(row[1]) for row in rows), default=0)
    for size, reason, name, note in rows:
        label = f"{format_size(size):>{size_width}}  {layout.paint(reason.ljust(reason_width), REASONS.get(reason))}  "
        lines.append(wrap(printable(f"{name} ({note})" if note else name), label)[_TITLE:])
    if result["entries"] > len(result["largest"]):
        lines.append(f"hermesd-tmp ls lists all {result['entries']:,}")
    return lines


def _scratch(scratch: Json) -> str:
    state = "managed" if scratch["managed"] else "not managed; add scratch to hermesd_tmp.manage"
    return f"{format_size(scratch['bytes'])} ({state})"


def _last_sweep(sweep: Json | None, now: float) -> str:
    if sweep is None:
        return "none yet"
    return f"{format_duration(now - sweep['time'])} ago, removed {counted(sweep['removed'], 'entry')}"


def _next_sweep(result: Json, now: float) -> str:
    if not result["daemon"]:
        return "none: no daemon is running (see hermesd-tmp doctor)"
    due = result["next_sweep"]
    return "paused until the config is fixed" if due is None else f"in {format_duration(due - now)}"
