"""Who is filling a disk: the facts, and the warning that states them."""

import contextlib
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from hermesd_tmp.cache.disks import Disk
from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.inventory import Line, Summary
from hermesd_tmp.errors import Error
from hermesd_tmp.linux import disk, mounts, process, usage
from hermesd_tmp.rules.relief import Outcome
from hermesd_tmp.rules.space import Amount, Space, cache_is_cause
from hermesd_tmp.rules.text import counted, escape, printable, shown
from hermesd_tmp.rules.units import MIB, format_duration, format_size
from hermesd_tmp.survey.processes import Processes

_GROWTH_SPAN = 0.1


@dataclass(frozen=True, slots=True)
class Suspect:
    """An entry, or an open file."""

    name: str | None
    path: str
    bytes: int
    growth: int
    pid: int | None
    command: str | None

    def __str__(self) -> str:
        growth = f", growing by {format_size(self.growth)}/s" if self.growth else ""
        writer = f", pid {self.pid}, {self.command}" if self.pid else ""
        return f"{self.name or self.path} ({format_size(self.bytes)}{growth}{writer})"


@dataclass(slots=True)
class Alert:
    path: str
    managed: bool
    forecast: bool
    cause: str  # cache or elsewhere
    free_bytes: int
    free_inodes: int
    min_free_bytes: int
    freed_bytes: int
    growth: int
    seconds_to_full: float | None
    shared_bytes: int = 0
    growing: Sequence[Suspect] = field(default_factory=list)
    largest: Sequence[Suspect] = field(default_factory=list)
    writers: Sequence[Suspect] = field(default_factory=list)
    deleted_open: Sequence[Suspect] = field(default_factory=list)
    message: str = ""


def measure_growth(where: Disk) -> None:
    """Measure everything, and a moment later what is likeliest to be growing."""
    for home in where.roots:
        with contextlib.suppress(OSError):
            home.inventory.rescan(measure=True)
    for _ in range(10):
        time.sleep(_GROWTH_SPAN / 10)
        next(iter(where.paths)).runtime.run_urgent_work()
    for home, roots in where.roots.items():
        if (summary := home.inventory.summary).largest:
            uses = Processes(roots, home.runtime.heartbeat).fresh().uses
            written = [name for name, use in uses.items() if use.how == "writing"]
            with contextlib.suppress(OSError):
                home.inventory.update({*written, *(line.name for line in (*summary.largest, *summary.growing))})


def diagnose(where: Disk, space: Space, mark: Amount, rate: float, relief: Outcome, is_low: bool) -> Alert:
    """`space` is how things stood before relief. Sizes are the inventories' latest."""
    freed = relief.freed
    summaries = {home: home.inventory.summary for home in where.roots}
    growth = {home: sum(line.growth for line in summary.growing) for home, summary in summaries.items()}
    held = Amount(*(sum(getattr(each.total, unit) for each in summaries.values()) for unit in Amount._fields))
    rate = max(rate, sum(growth.values()))
    before = Amount(held.bytes + freed.bytes, held.inodes + freed.inodes)
    is_cause = bool(summaries) and cache_is_cause(space, mark, before, sum(growth.values()), rate)
    home = max(summaries, key=lambda home: (growth[home], summaries[home].total.bytes), default=None)
    alert = Alert(
        escape(where.paths[home] if home else where.path),
        bool(summaries),
        not is_low,
        "cache" if is_cause else "elsewhere",
        space.free,
        space.free_inodes,
        mark.bytes,
        freed.bytes,
        round(rate),
        round(space.free / rate, 1) if rate > 0 else None,
        relief.shared,
    )
    if home:
        uses = Processes(where.roots[home], home.runtime.heartbeat).fresh().uses

        def suspect(line: Line) -> Suspect:
            pid = uses[line.name].pid or None if line.name in uses else None
            path, command = escape(home.path_of(line.name)), process.command_of(pid) if pid else None
            return Suspect(escape(line.name), path, line.bytes, round(line.growth), pid, command)

        alert.growing = [suspect(line) for line in summaries[home].growing]
        alert.largest = [suspect(line) for line in summaries[home].largest[:3]]
    inside = tuple(f"{root.real_path}/" for roots in where.roots.values() for root in roots)
    files = _open_files(where.path)
    alert.writers = [_writer(file) for file in files if not file.deleted and not file.path.startswith(inside)][:3]
    alert.deleted_open = [_writer(file) for file in files if file.deleted][:3]
    blame = _blame(alert, summaries[home] if home else Summary(), held.bytes, where.chosen)
    alert.message = printable(" ".join([_state(alert, space, mark), *blame]))
    return alert


def no_space(home: Home, directory: str, what: str) -> Error:
    """The error for something that does not fit, from what is already known."""
    space = disk.space_at(directory)
    message = f"{what} in {shown(directory)}: {format_size(space.free)} free"
    if space.total_inodes and not space.free_inodes:
        message += ", but no free inodes"
    largest = home.inventory.summary.largest[:3] if mounts.mount_at(directory).device == home.cache.file_system else []
    if largest:
        listed = ", ".join(f"{shown(line.name)} ({format_size(line.bytes)})" for line in largest)
        message += f". The biggest entries are {listed}"
    hint = "see hermesd-tmp status, then run hermesd-tmp prune --empty-trash --older-than 24h or move terminal.temp_dir"
    rows = [{"name": escape(line.name), "bytes": line.bytes} for line in largest]
    return Error("no_space", message, hint, free_bytes=space.free, largest=rows)


def _writer(file: usage.OpenFile) -> Suspect:
    return Suspect(None, escape(file.path), file.bytes, 0, file.pid, process.command_of(file.pid))


def _open_files(path: str) -> list[usage.OpenFile]:
    def is_here(file: str) -> bool:  # told by name, since a stat on another file system may hang
        return table.holding(file).device == device and not file.startswith("/memfd:")

    try:
        table, device = mounts.table(), mounts.mount_at(path).device
        return [file for file in usage.open_files(is_here) if file.bytes >= MIB]
    except OSError:
        return []


def _state(alert: Alert, space: Space, mark: Amount) -> str:
    if space.free_inodes < mark.inodes:
        text = f"has {counted(space.free_inodes, 'free inode')}, under the mark of {mark.inodes:,}"
    elif alert.forecast:
        text = f"is filling, with {format_size(space.free)} free"
    else:
        where = "under" if space.free < mark.bytes else "and has just been under"
        text = f"has {format_size(space.free)} free, {where} the mark of {format_size(mark.bytes)}"
    if alert.seconds_to_full is not None:
        text += f"; at {format_size(alert.growth)}/s it is full in {format_duration(alert.seconds_to_full)}"
    freed = f" Relief freed {format_size(alert.freed_bytes)}." if alert.freed_bytes else ""
    return f"The disk under {alert.path} {text}.{freed}"


def _blame(alert: Alert, summary: Summary, held: int, chosen: list[str]) -> list[str]:
    def listed(title: str, suspects: Sequence[Suspect]) -> list[str]:
        return [f"{title}: {', '.join(map(str, suspects))}."] if suspects else []

    sentences = []
    if alert.cause == "cache":
        sentences += listed("Growing", growing := alert.growing[:3])
        sentences += listed("Biggest", [each for each in alert.largest if each not in growing and each.bytes >= MIB])
        for family in summary.families[:1]:
            many = f"{counted(family.entries, 'entry')} named {escape(family.name)}*"
            sentences.append(f"{many} hold {format_size(family.bytes)}.")
    elif alert.managed:
        sentences.append(f"The cause lies elsewhere: the cache holds {format_size(held)}.")
    if alert.shared_bytes:
        sentences.append(
            f"{format_size(alert.shared_bytes)} of old entries stay, as deleting them would free next to nothing: "
            "a snapshot or a reflink shares their blocks, or they are compressed."
        )
    if chosen:
        sentences.append(f"You chose {escape(chosen[0])} for temp files, so nothing in it is ever removed.")
    sentences += listed("Being written", alert.writers if alert.cause != "cache" else ())
    sentences += listed("Deleted but still open, until the process ends", alert.deleted_open)
    if alert.shared_bytes and not alert.growing:
        return [*sentences, "Delete snapshots, or free space elsewhere."]
    in_cache = "Stop the writer, or run hermesd-tmp prune --older-than 24h."
    return [*sentences, in_cache if alert.cause == "cache" else "Find what is large with du -x, and free some."]
