"""Who is filling a disk: the facts, and the warning that states them."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from hermesd_tmp.cache.home import Home
from hermesd_tmp.errors import Error
from hermesd_tmp.linux import disk, mounts
from hermesd_tmp.report.advice import Advice
from hermesd_tmp.rules.space import Space
from hermesd_tmp.rules.text import counted, escape, printable, shown
from hermesd_tmp.rules.units import MIB, format_duration, format_size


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


@dataclass(frozen=True, slots=True)
class Family:
    prefix: str
    entries: int
    bytes: int
    is_leak: bool


@dataclass(frozen=True, slots=True)
class GrownFolder:
    path: str
    bytes: int
    files: int
    largest: str


@dataclass(frozen=True, slots=True)
class Alert:
    path: str
    managed: bool
    forecast: bool
    cause: str  # cache or elsewhere
    min_free_bytes: int
    min_free_inodes: int
    freed_bytes: int
    shared_bytes: int
    cache_bytes: int
    growth: int
    growing: Sequence[Suspect]
    largest: Sequence[Suspect]
    writers: Sequence[Suspect]
    deleted_open: Sequence[Suspect]
    family: Family | None
    grown: GrownFolder | None
    chosen: str | None  # a location of the user's on this disk
    advice: Advice | None
    free_bytes: int = 0
    free_inodes: int = 0
    quota: bool = False
    seconds_to_full: float | None = None
    message: str = ""

    def at(self, space: Space, path: str | None = None) -> "Alert":
        """The same findings, stated with this reading of the disk."""
        seconds = round(space.free / self.growth, 1) if self.growth > 0 else None
        alert = dataclasses.replace(self, path=path or self.path, seconds_to_full=seconds, quota=space.is_quota)
        alert = dataclasses.replace(alert, free_bytes=space.free, free_inodes=space.free_inodes)
        return dataclasses.replace(alert, message=printable(" ".join([_state(alert), *_blame(alert)])))


def no_space(home: Home, directory: str, what: str, advice: Advice | None) -> Error:
    """The error for something that does not fit, from what is already known."""
    space = disk.space_at(directory)
    message = f"{what} in {shown(directory)}: {format_size(space.free)} free{' in your quota' * space.is_quota}"
    if space.total_inodes and not space.free_inodes:
        message += ", but no free inodes"
    largest = home.inventory.summary.largest[:3] if mounts.mount_at(directory).device == home.cache.file_system else []
    if largest:
        listed = ", ".join(f"{shown(line.name)} ({format_size(line.bytes)})" for line in largest)
        message += f". The biggest entries are {listed}"
    hint = "hermesd-tmp prune --dry-run --older-than 0 shows what could go; or move terminal.temp_dir"
    rows = [{"name": escape(line.name), "bytes": line.bytes} for line in largest]
    return Error("no_space", message, f"t{str(advice)[1:]}" if advice else hint, free_bytes=space.free, largest=rows)


def _state(alert: Alert) -> str:
    free, mark = format_size(alert.free_bytes), format_size(alert.min_free_bytes)
    if alert.free_inodes < alert.min_free_inodes:
        text = f"has {counted(alert.free_inodes, 'free inode')}, under the mark of {alert.min_free_inodes:,}"
    elif alert.free_bytes < alert.min_free_bytes:
        text = f"has {free} free, under the mark of {mark}"
    else:
        text = (
            f"is filling, with {free} free"
            if alert.forecast
            else f"has {free} free, and has just been under the mark of {mark}"
        )
    if alert.seconds_to_full is not None:
        text += f"; at {format_size(alert.growth)}/s it is full in {format_duration(alert.seconds_to_full)}"
    freed = f" Relief freed {format_size(alert.freed_bytes)}." if alert.freed_bytes else ""
    return f"{'Your quota on the' if alert.quota else 'The'} disk under {alert.path} {text}.{freed}"


def _blame(alert: Alert) -> list[str]:
    def listed(title: str, suspects: Sequence[Suspect]) -> list[str]:
        return [f"{title}: {', '.join(map(str, suspects))}."] if suspects else []

    sentences = []
    if alert.cause == "cache":
        if family := alert.family:
            many = f"{counted(family.entries, 'entry')} named {family.prefix}* hold {format_size(family.bytes)}."
            sentences.append(f"{'Something is leaking into the cache' if family.is_leak else 'In the cache'}: {many}")
        sentences += listed("Growing", growing := alert.growing[:3])
        sentences += listed("Biggest", [each for each in alert.largest if each not in growing and each.bytes >= MIB])
    elif alert.managed:
        sentences.append(f"The cause lies elsewhere: the cache holds {format_size(alert.cache_bytes)}.")
    if grown := alert.grown:
        gain = f"{format_size(grown.bytes)} in {counted(grown.files, 'file')}"
        sentences.append(f"{grown.path} has lately gained {gain}, most in {grown.largest}.")
    if alert.shared_bytes:
        sentences.append(
            f"{format_size(alert.shared_bytes)} of old entries stay, as deleting them would free next to nothing: "
            "a snapshot or a reflink shares their blocks, or they are compressed."
        )
    if alert.chosen:
        sentences.append(f"You chose {alert.chosen} for temp files, so nothing in it is ever removed.")
    sentences += listed("Being written", alert.writers if alert.cause != "cache" else ())
    sentences += listed("Deleted but still open, until the process ends", alert.deleted_open)
    if alert.advice:
        return [*sentences, str(alert.advice)]
    if alert.shared_bytes:
        return [*sentences, "Delete snapshots, or free space elsewhere."]
    if alert.cause == "cache":
        return [*sentences, "All that is large was in use when last looked at; hermesd-tmp ls says by what."]
    return [
        *sentences,
        "Delete there what you can spare." if grown else "Find what is large with du -x, and free some.",
    ]
