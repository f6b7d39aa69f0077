"""Who is filling a disk: the facts, and the warning that states them."""

import dataclasses
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field

from hermesd_tmp.cache.home import Home
from hermesd_tmp.errors import Error
from hermesd_tmp.linux import mounts
from hermesd_tmp.linux.space import Space, space_at
from hermesd_tmp.protocol import FLAT
from hermesd_tmp.quantities import DAY, HOUR, MIB, format_duration, format_size
from hermesd_tmp.report.advice import Advice
from hermesd_tmp.report.causes import Cause, GrownFolder
from hermesd_tmp.settings.placement import way_to
from hermesd_tmp.state.origins import Origin
from hermesd_tmp.text import NAMED, counted, escape, is_plain, named, printable, shown, some_of


@dataclass(frozen=True, slots=True)
class Suspect:
    """An entry, or an open file."""

    name: str | None
    path: str
    bytes: int
    growth: int
    pid: int | None
    command: str | None  # for this machine only: it may hold a secret
    origin: Origin = field(default_factory=Origin, metadata=FLAT)

    def lines(self, title: str) -> list[str]:
        facts = [format_size(self.bytes)] if self.bytes or not self.pid else []  # a folder's may not be known
        if self.growth:
            facts.append(f"growing by {format_size(self.growth)}/s")
        if self.pid:
            facts.append(f"pid {self.pid}")
        return _with_origin(f"{title}: {named(self.name or self.path)} ({', '.join(facts)})", self.origin)


@dataclass(frozen=True, slots=True)
class Family:
    prefix: str
    entries: int
    bytes: int
    is_leak: bool
    origin: Origin = field(default_factory=Origin, metadata=FLAT)  # of its newest member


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
    paused: Sequence[Suspect]
    trimmed: Sequence[Suspect]
    evicted: int
    since: float  # when the episode began
    evicted_names: Sequence[str] = ()  # the first few
    spared: Sequence[str] = ()  # the first few in the trash that do not go to free space
    spared_bytes: int = 0
    grew: Sequence[Cause] = ()  # `grown` is the first of them
    left_out: Sequence[str] = ()  # folders that there was no time to measure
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
        return dataclasses.replace(alert, message="\n".join([*alert.findings(), *alert.what_to_do()]))

    def once_cured(self) -> "Alert":
        """What it says of the cache has gone, and its advice would take other files."""
        return dataclasses.replace(self, advice=None, family=None, growth=0, growing=(), largest=())

    def without_rates(self) -> "Alert":
        largest = [dataclasses.replace(each, growth=0) for each in self.largest]
        return dataclasses.replace(self, growth=0, growing=(), largest=largest)

    @property
    def has_growth(self) -> bool:
        return any(cause.since for cause in self.grew)

    @property
    def culprit(self) -> Suspect | None:
        inside = [*self.trimmed, *self.growing, *self.largest] if self.cause == "cache" else []
        least = self.grew[0].bytes / 4 if self.grew else 0  # some file is always open
        opened = [each for each in (*self.deleted_open, *self.writers) if each.bytes >= least]
        return next(iter([*self.paused[-1:], *inside, *opened]), None)

    @property
    def is_by_growth(self) -> bool:
        """Whether the measurements say best what has filled the disk."""
        return bool(self.grew) and not self.paused and (self.has_growth or not self.culprit)

    @property
    def lacks_inodes(self) -> bool:
        """They are under their mark or, on a disk that has been low, nearer to it than the bytes are."""
        margin = 1 if self.forecast else max(self.free_bytes / max(self.min_free_bytes, 1), 1)
        return self.free_inodes < self.min_free_inodes * margin

    @property
    def left(self) -> str:
        return counted(self.free_inodes, "free inode") if self.lacks_inodes else f"{format_size(self.free_bytes)} free"

    def findings(self) -> list[str]:
        """What has happened, who caused it and what was done, in short printable lines."""
        return [printable(line) for line in (*_state(self), *_blame(self), *_done(self))]

    def cause_in_brief(self) -> str:
        """For the history. It has no command in it."""
        if self.family and self.family.is_leak:
            return f"entries named {self.family.prefix}* were leaking into the cache"
        if self.is_by_growth:
            most = self.grew[0]
            return f"{most.path} {'had gained' if most.since else 'held'} {format_size(most.bytes)}"
        if culprit := self.culprit:
            what = culprit.name or culprit.path
            return f"{what} held {format_size(culprit.bytes)}" if culprit.bytes else f"{what} was being written"
        return "the cause was not found"

    def what_to_do(self) -> list[str]:
        if self.advice:
            return [self.advice.promise, f"run: {self.advice.command}"]
        if self.shared_bytes:
            return ["Delete snapshots, or free space elsewhere."]
        if self.cause == "cache":
            return ["All that is large may still be needed.", "To see what it is, run: hermesd-tmp ls"]
        where = f" {shlex.quote(self.grown.path)}" if self.grown and is_plain(self.grown.path) else ""
        return [f"To see what you can spare, run: hermesd-tmp du{where}"]


def no_space(home: Home, directory: str, what: str, advice: Advice | None) -> Error:
    """The error for something that does not fit, from what is already known."""
    space = space_at(directory)
    message = f"{what} in {shown(directory)}: {format_size(space.free)} free"
    if space.is_quota:
        message += " in your quota"
    if space.total_inodes and not space.free_inodes:
        message += ", but no free inodes"
    is_here = mounts.mount_at(directory).device == home.caches.current.device
    largest = home.inventory.summary.within([home.caches.current]).largest[:3] if is_here else []
    if largest:
        listed = ", ".join(f"{shown(line.name)} ({format_size(line.bytes)})" for line in largest)
        message += f". The biggest entries are {listed}"
    hint = f"hermesd-tmp prune --dry-run --older-than 0 shows what could go; or {way_to('larger disk', 'default')}"
    if directory == home.path and home.settings.cache_dir:
        hint = "the Hermes home needs a little for its records; hermesd-tmp du shows what fills it"
    elif directory in home.health.chosen:
        hint = way_to("larger disk", "config" if home.settings.temp_dir else "TMPDIR or TERMINAL_TEMP_DIR")
    hint = f"t{str(advice)[1:]}" if advice and is_here else hint
    rows = [{"name": escape(line.name), "bytes": line.bytes} for line in largest]
    return Error("no_space", message, hint, free_bytes=space.free, largest=rows)


def _state(alert: Alert) -> list[str]:
    mark = f"{alert.min_free_inodes:,}" if alert.lacks_inodes else format_size(alert.min_free_bytes)
    if alert.free_inodes < alert.min_free_inodes or alert.free_bytes < alert.min_free_bytes:
        text = f"has {alert.left}, under the mark of {mark}"
    elif alert.forecast:
        text = f"is filling, with {alert.left}"
    else:
        text = f"has {alert.left}, and has just been under the mark of {mark}"
    lines = [f"{'Your quota on the' if alert.quota else 'The'} disk under {named(alert.path)} {text}."]
    if alert.seconds_to_full is not None and not alert.paused:
        is_slow = alert.seconds_to_full > 2 * HOUR
        rate = f"{format_size(alert.growth * DAY)} a day" if is_slow else f"{format_size(alert.growth)}/s"
        lines.append(f"At {rate} it is full in {format_duration(max(alert.seconds_to_full, 1))}.")
    return lines


def _blame(alert: Alert) -> list[str]:
    told = {each.name or each.path for each in (*alert.paused, *alert.trimmed)}

    def first(title: str, suspects: Sequence[Suspect]) -> list[str]:
        top = [each for each in suspects[:1] if (each.name or each.path) not in told and each.bytes >= MIB]
        told.update(each.name or each.path for each in top)
        return top[0].lines(title) if top else []

    lines = []
    if alert.cause == "cache":
        if (family := alert.family) and (family.is_leak or family.bytes >= alert.cache_bytes / 4):
            glob = named(f"{family.prefix}*")
            many = f"{counted(family.entries, 'entry')} named {glob} hold {format_size(family.bytes)}"
            where = "Something is leaking into the cache" if family.is_leak else "In the cache"
            lines += _with_origin(f"{where}: {many}", family.origin if family.is_leak else Origin())
        if not (family and family.is_leak):
            lines += first("Growing", alert.growing)
            lines += first("Biggest", alert.largest) if alert.free_inodes >= alert.min_free_inodes else []
    elif alert.managed and all(cause.path != alert.path for cause in alert.grew):
        lines.append(f"The cause lies elsewhere: the cache holds {format_size(alert.cache_bytes)}.")
    lines += [line for cause in alert.grew if cause.since or cause.bytes >= MIB for line in cause.lines()]
    if alert.left_out:
        lines.append(f"There was no time to measure all of {some_of(alert.left_out, len(alert.left_out))}.")
    if alert.shared_bytes:
        lines.append(f"{format_size(alert.shared_bytes)} of old entries stay, as deleting them frees next to nothing:")
        lines.append("a snapshot or a reflink shares their blocks, or they are compressed.")
    if alert.spared_bytes >= MIB:
        lines.append(f"The trash keeps {format_size(alert.spared_bytes)} that may be unsaved or in use, most in")
        lines.append(f"{some_of(alert.spared, 0)}. Once that is restored or not needed, prune --empty-trash frees it.")
    if alert.chosen:
        lines.append(f"You chose {named(alert.chosen)} for temp files, so nothing in it is ever removed.")
    lines += first("Being written", alert.writers if alert.cause != "cache" and not alert.has_growth else ())
    return lines + first("Deleted but still open, until the process ends", alert.deleted_open)


def _done(alert: Alert) -> list[str]:
    latest = alert.paused[-NAMED:]
    lines = [line for each in latest for line in each.lines("Paused until there is room, the writer of")]
    if len(latest) < len(alert.paused):
        lines.append(f"In all, {len(alert.paused):,} jobs are paused (hermesd-tmp status).")
    lines += [line for each in alert.trimmed[:1] for line in each.lines("Freed the middle of the log")]
    early = f", and deleted {counted(alert.evicted, 'entry')} early (hermesd-tmp history)" if alert.evicted else ""
    if alert.freed_bytes or early:
        lines.append(f"Relief freed {format_size(alert.freed_bytes)}{early}.")
    if alert.evicted:
        lines.append(f"Gone for good: {some_of(alert.evicted_names, alert.evicted)}.")
    return lines


def _with_origin(line: str, origin: Origin) -> list[str]:
    return [f"{line},", f"made {origin.phrase()}."] if origin else [f"{line}."]
