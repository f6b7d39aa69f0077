"""Text for people on what takes the space: `du`, `trend` and `clean`."""

import os
import re
import shlex
import time
from collections.abc import Sequence

from hermesd_tmp.cli import layout
from hermesd_tmp.cli.layout import prose, table
from hermesd_tmp.cli.render_status import bar
from hermesd_tmp.protocol import Json
from hermesd_tmp.quantities import DAY, HOUR, format_duration, format_size
from hermesd_tmp.report.causes import Cause
from hermesd_tmp.settings import shared_folders
from hermesd_tmp.text import counted, named, printable

_DU_ROWS, _CHART_ROWS = 25, 15
_STEPS = (HOUR, 2 * HOUR, 4 * HOUR, 6 * HOUR, 12 * HOUR, DAY, 2 * DAY, 7 * DAY, 30 * DAY)
_PHONE = 36  # columns


def du(result: Json) -> str:
    if "since" in result:
        return _du_since(result)
    entries = result["entries"]
    rows = [
        (format_size(e["bytes"]), e["aged_by"] or "nobody", e["what"], _short(e["path"])) for e in entries[:_DU_ROWS]
    ]
    head = "SIZE", "AGED BY", "WHAT" if any(row[2] for row in rows) else "", "PATH"
    lines = table(rows, right=(0,), head=head, optional=(2,), colours={"nobody": layout.YELLOW})
    if rest := entries[_DU_ROWS:]:
        lines.append(f"and {len(rest):,} more, with {format_size(sum(e['bytes'] for e in rest))}; --json lists them")
    return "\n".join(lines)


def _du_since(result: Json) -> str:
    if not result["disks"]:
        return prose("There is no earlier measurement to compare with. The daemon takes one at its start, and daily.")
    largest = sorted(result["entries"], key=lambda row: -abs(row["bytes"]))[:_DU_ROWS]
    shown = [row for row in result["entries"] if row in largest]
    rows = [(_signed(row["bytes"]), f"{row['files']:+,}", _short(row["path"])) for row in shown]
    lines = table(rows, right=(0, 1), head=("CHANGE", "FILES", "PATH")) if rows else ["Nothing has changed much."]
    if more := len(result["entries"]) - len(shown):
        lines.append(f"and {more:,} smaller ones; --json lists them")
    for disk in result["disks"]:
        span = f"From {_when(disk['since'])} to {_when(disk['until'])}"
        verb = "lost" if disk["lost_bytes"] >= 0 else "gained"
        lines.append(prose(f"{span}, {disk['path']} {verb} {format_size(abs(disk['lost_bytes']))} of free space."))
    return "\n".join(lines)


def trend(result: Json) -> str:
    """The same in a pipe, since a chat shows it as it is."""
    return "\n\n".join("\n".join(_chart(disk, result["time"])) for disk in result["disks"])


def _chart(disk: Json, now: float) -> list[str]:
    span = now - disk["points"][0]["time"]
    step = next((step for step in _STEPS if span < step * _CHART_ROWS), _STEPS[-1])
    rows = {(now - point["time"] + step / 2) // step: point for point in reversed(disk["points"])}
    rows[0] = disk["points"][-1]
    most = max(point["free_bytes"] for point in rows.values()) or 1
    lines = _narrow(f"Free on {named(disk['path'])}, of {format_size(disk['total_bytes'])}")
    for _, point in sorted(rows.items(), reverse=True):
        when = time.strftime("%m-%d" if step >= DAY else "%a %Hh", time.localtime(point["time"]))
        lines.append(f"{when} {bar(point['free_bytes'] / most)} {format_size(point['free_bytes']):>8}")
    if disk["seconds_to_full"] is not None:
        left = format_duration(disk["seconds_to_full"])
        lines += _narrow(f"At {format_size(disk['bytes_per_day'])} a day it is full in {left}.")
    else:
        lines += _narrow("It is not filling steadily." if span >= DAY else "A forecast takes a day of readings.")
    for cause in disk["grew"]:
        lines += _narrow(f"{_signed(cause['bytes'])} since {_when(cause['since'])}: {named(_short(cause['path']))}")
    return lines


def _narrow(text: str) -> list[str]:
    import textwrap

    return textwrap.wrap(printable(text), _PHONE, break_on_hyphens=False)


def clean(result: Json) -> str:
    if "taken" in result:
        return "\n".join(_taken(row, result["dry_run"]) for row in result["taken"])
    parts = [prose(*(line for row in result["grew"] for line in Cause(**row).lines()))] if result["grew"] else []
    parts += map(_offer, result["offers"])
    ending = "Nothing has been removed. To delete one for good, run: hermesd-tmp clean ID", "Add -n to see its files."
    return "\n\n".join([*parts, prose(*ending) if result["offers"] else "There is nothing that could safely go."])


def _offer(offer: Json) -> str:
    size = format_size(offer["bytes"]) + (f", {counted(offer['inodes'], 'file')}" if offer["inodes"] >= 1000 else "")
    lines = [
        layout.wrap(printable(f"{size}  {_short(offer['path'])}"), layout.paint(offer["id"], layout.BOLD) + "  ", 2)
    ]
    lines.append(layout.wrap(printable(f"You lose {offer['loses']}."), "  "))
    if offer["retain"]:
        (glob, age), *_ = shared_folders.items(offer["retain"], "", "")
        command = f"hermesd-tmp config set {shlex.quote(f'retain.{glob}')} {age}"
        how = "type" if layout.fixed_width else "add under hermesd_tmp.retain"
        lines.append(layout.wrap(f"To keep it down, which in time takes the newest too, {how}:", "  "))
        lines.append(f"    {printable(command if layout.fixed_width else offer['retain'])}")
    return "\n".join(lines)


def _taken(row: Json, dry_run: bool) -> str:
    lines: Sequence[str] = [
        f"{'Would free' if dry_run else 'Freed'} {format_size(row['freed_bytes'])} in {_short(row['path'])}.",
        f"Kept {counted(row['kept'], 'entry')}, as held or changed." if row["kept"] else "",
        f"{format_size(row['trashed_bytes'])} {'would go' if dry_run else 'went'} to the trash instead, as a process "
        "that cannot be read may be working there. hermesd-tmp clean offers the trash."
        if row["trashed_bytes"]
        else "",
        *(f"Failed: {error}" for error in row["errors"]),
    ]
    listed = [printable(_short(name)) for name in row["names"]] if dry_run else []
    more = [f"and {len(listed) - _DU_ROWS:,} or more others; --json lists them"] if listed[_DU_ROWS:] else []
    return "\n".join([*listed[:_DU_ROWS], *more, prose(*filter(None, lines))])


def _short(path: str) -> str:
    return re.sub(f"^{re.escape(os.path.expanduser('~/'))}", "~/", path)


def _signed(size: int) -> str:
    return ("+" if size >= 0 else "-") + format_size(abs(size))


def _when(moment: float) -> str:
    return time.strftime("%m-%d %R", time.localtime(moment))
