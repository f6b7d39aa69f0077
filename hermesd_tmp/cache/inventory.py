"""The list of entries and their sizes, kept in memory so that `status` never waits for a scan.

It says when the cache is over `max_size`, and which families there are. What goes is decided by a survey.
Only the worker touches it. Other threads read `summary`, which is frozen.
"""

import bisect
import contextlib
import heapq
import itertools
import os
import stat
import time
from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from hermesd_tmp import names
from hermesd_tmp.cache.folders import OpenFolder
from hermesd_tmp.cache.roots import Root, open_folders
from hermesd_tmp.cache.runtime import Runtime
from hermesd_tmp.cache.totals import Links, Total, Totals, total_of
from hermesd_tmp.events import Topic
from hermesd_tmp.linux import tree
from hermesd_tmp.linux.mounts import remote_among
from hermesd_tmp.linux.probes import read_number
from hermesd_tmp.names import Folder, Kind
from hermesd_tmp.protocol import Json
from hermesd_tmp.state.origins import Origin
from hermesd_tmp.text import escape

FAMILY_MIN = 5  # this many names with one prefix show as one line
_LARGEST = 10
_SHORTEST_SPAN = 0.04  # over less time than this, a change of size says little about a rate
_EXIT_PATIENCE = 2.0  # a shell creates `.exit` before it writes the code


@dataclass(slots=True)
class Record:
    mask: int
    kind: Kind
    bytes: int = 0  # of files with one name
    inodes: int = 0
    links: Links | None = None
    extent: int = 0  # what growth goes by: for a job the log's length, which trimming leaves alone
    measured: float = 0.0  # on the monotonic clock

    @property
    def all_bytes(self) -> int:
        return self.bytes + self.links.bytes if self.links else self.bytes


class Line(NamedTuple):
    name: str  # an entry, or the prefix of a family
    kind: str
    bytes: int
    entries: int
    growth: float  # bytes a second


class Calm(NamedTuple):
    """Of a root: the last measurement while its disk had space, in bytes."""

    cache: int
    free: int


@dataclass(frozen=True, slots=True)
class Summary:
    total: Total = field(default_factory=Total)
    kinds: Mapping[Kind, Total] = field(default_factory=dict)
    roots: Mapping[str, Total] = field(default_factory=dict)
    ranked: Sequence[Line] = ()  # the largest of each root
    families: Sequence[Line] = ()
    growing: Sequence[Line] = ()
    reasons: Mapping[str, str] = field(default_factory=dict)  # of the largest
    origins: Mapping[str, Origin] = field(default_factory=dict)  # of the largest
    stuck: Sequence[Json] = ()
    trash: Total = field(default_factory=Total)
    scratch: Mapping[str, Any] | None = None
    measured_at: float | None = None
    last_sweep: Json | None = None
    calm: Mapping[str, Calm] = field(default_factory=dict)
    with_subvolumes: Sequence[str] = ()
    folders: Sequence[Folder] = ()  # below the roots, those most worth watching first; a parent precedes its children

    @property
    def largest(self) -> Sequence[Line]:
        return self.ranked[:_LARGEST]

    def within(self, roots: Iterable[Root]) -> "Summary":
        """The part that is about these roots, such as those on one disk."""
        keys = {root.folder.root for root in roots}

        def there(lines: Sequence[Line]) -> list[Line]:
            return [line for line in lines if _root_of(line.name) in keys]

        return replace(
            self,
            total=total_of(total for key, total in self.roots.items() if key in keys),
            ranked=there(self.ranked),
            families=there(self.families),
            growing=there(self.growing),
            calm={key: calm for key, calm in self.calm.items() if key in keys},
        )


class Inventory:
    def __init__(self, roots: Callable[[], list[Root]], runtime: Runtime, emit: Callable[..., None]) -> None:
        self.summary = Summary()
        self.records: dict[str, Record] = {}
        self.awaited: dict[str, float] = {}  # jobs whose `.exit` is still empty, and since when
        self.is_loaded = False
        self._roots, self._runtime, self._emit = roots, runtime, emit
        self._totals = Totals()
        self._families: dict[str, list[int]] = {}  # entries, bytes
        self.growing_families: set[str] = set()  # those that have gained a member since the first listing
        self._growth: dict[str, float] = {}
        self._with_subvolumes: set[str] = set()
        self._folders: set[str] = set()  # their names, at the last listing

    def rescan(self, measure: bool = False) -> None:
        """Bring the list in line with the disk. Without `measure`, only new entries are, and none the first time."""
        with open_folders(self._roots()) as folders:
            listings = [(opened, listing.entries) for opened, listing in folders.walk()]
            by_prefix = {opened.folder.prefix: entries for opened, entries in listings}
            plain = by_prefix.get(names.TERMINAL.prefix, {})
            for name in [name for name in self.records if name not in plain]:
                above, slash, stem = name.rpartition("/")
                if stem not in by_prefix.get(above + slash, ()):
                    self._lose(name)
            for opened, entries in listings:
                folder = opened.folder
                for stem, mask in entries.items():
                    record = self.records.get(name := folder.prefix + stem)
                    if measure or (self.is_loaded and (record is None or record.mask != mask)):
                        self._measure(opened, stem, name)
                    elif record is None:
                        self._put(name, Record(mask, names.kind_of(folder, stem, mask, False)))
        below = sorted((opened for opened, _ in listings if opened.parent), key=_worth_watching)
        self._folders = {opened.folder.prefix[:-1] for opened in below}
        self.is_loaded = True
        self.publish(among=self.records if measure else (), folders=[opened.folder for opened in below])

    def update(self, entries: Iterable[str]) -> bool:
        """Measure these entries again, be they new, changed or gone. True if one is a folder, to be listed."""
        has_folder = False
        with open_folders(self._roots()) as folders:
            for name in entries:
                has_folder = has_folder or name in self._folders or folders.at(f"{name}/") is not None
                if found := folders.holding(name):
                    self._measure(*found, name)
                else:
                    self._lose(name)
        self.publish(among=entries)
        return has_folder

    def drop(self, name: str) -> bool:
        if record := self.records.pop(name, None):
            if (prefix := self._count(name, record, -1)) not in self._families:
                self.growing_families.discard(prefix)
            self._growth.pop(name, None)
            self._with_subvolumes.discard(name)
            self.awaited.pop(name, None)
        return record is not None

    def welcome_back(self, name: str) -> None:
        """A restored job has its `.exit`, but has not just exited."""
        folder, stem = names.split(name)
        if self.is_loaded and name not in self.records:
            mask = names.group(names.possible_members(stem))[stem]
            self._put(name, record := Record(mask, names.kind_of(folder, stem, mask, False)))
            self.update([name])
            self._emit(Topic.ENTRY_CREATED, name=escape(name), kind=self.records.get(name, record).kind)

    def publish(self, among: Iterable[str] = (), **figures: Any) -> None:
        """Make a new summary. The largest entries are sought `among` these and those that were the largest."""

        def line(name: str) -> Line:
            record = self.records[name]
            return Line(name, record.kind, record.all_bytes, 1, self._growth.get(name, 0.0))

        ranked: dict[str, list[tuple[int, str]]] = {}
        for name in itertools.chain(among, (each.name for each in self.summary.ranked)):
            if record := self.records.get(name):
                best, rank = ranked.setdefault(_root_of(name), []), (-record.all_bytes, name)
                if (len(best) < _LARGEST or rank < best[-1]) and rank not in best:
                    bisect.insort(best, rank)
                    del best[_LARGEST:]
        families = [Line(key, "", row[1], row[0], 0) for key, row in self._families.items() if row[0] >= FAMILY_MIN]
        rows = self._totals.rows
        kinds = {kind: total_of(row for key, row in rows.items() if key[1] is kind) for kind in Kind}
        self.summary = replace(
            self.summary,
            total=total_of(rows.values()),
            kinds={kind: total for kind, total in kinds.items() if total.entries},
            roots={root: total_of(row for key, row in rows.items() if key[0] == root) for root in {k[0] for k in rows}},
            ranked=[line(name) for _, name in heapq.merge(*ranked.values())],
            families=heapq.nlargest(5, families, key=lambda family: family.bytes + 4096 * family.entries),
            growing=[line(name) for name in heapq.nlargest(5, self._growth, key=self._growth.__getitem__)],
            with_subvolumes=sorted(self._with_subvolumes)[:10],
            **figures,
        )

    def _lose(self, name: str) -> None:
        """An entry has gone by somebody else's hand."""
        if self.drop(name):
            self._emit(Topic.ENTRY_REMOVED, name=escape(name), reason=None)

    def _measure(self, opened: OpenFolder, stem: str, name: str) -> None:
        self._runtime.run_urgent_work()
        size, found = tree.Size(), {}
        try:
            fd = opened.fd
        except FileNotFoundError:
            self._lose(name)
            return
        if remote_among(fd, members := names.possible_members(stem)):
            self._put(name, Record(names.PLAIN, Kind.DIRECTORY))
            return
        for member in members:
            try:
                # Relief cannot wait for the end of a large tree, and may remove this very one meanwhile.
                top = tree.measure(fd, member, size, self._runtime.run_urgent_work)
                found[member] = os.lstat(member, dir_fd=fd) if stat.S_ISDIR(top.st_mode) else top
            except FileNotFoundError:
                continue
        if not found:
            self._lose(name)
            return
        (self._with_subvolumes.add if size.has_subvolume else self._with_subvolumes.discard)(name)
        mask = names.group(found)[stem]
        kind = names.kind_of(opened.folder, stem, mask, stem in found and stat.S_ISDIR(found[stem].st_mode))
        links = Links(opened.found.st_dev, size.linked_bytes, array("Q", size.links)) if size.links else None
        record = Record(mask, kind, size.own_bytes, size.own_inodes, links, measured=time.monotonic())
        record.extent = found[f"{stem}.log"].st_size if mask & names.LOG else record.all_bytes
        if (old := self.records.get(name)) and old.measured:
            self._note_growth(name, old, record)
        if self._put(name, record) and links:
            self._totals.link((opened.folder.root, kind), links.device, size.linked())
        if old is None and self.is_loaded and (prefix := names.family_of(name)):
            self.growing_families.add(prefix)
        if not (self.is_loaded and self._runtime.is_daemon):
            return
        if old is None:
            self._emit(Topic.ENTRY_CREATED, name=escape(name), kind=kind)
        if mask & names.EXIT and (name in self.awaited or not (old and old.mask & names.EXIT)):
            self._announce_exit(opened, stem, name, found[f"{stem}.exit"])

    def _note_growth(self, name: str, old: Record, new: Record) -> None:
        span = new.measured - old.measured
        if span < _SHORTEST_SPAN:
            new.extent, new.measured = old.extent, old.measured
        elif new.extent > old.extent:
            self._growth[name] = (new.extent - old.extent) / span
        else:
            self._growth.pop(name, None)

    def _announce_exit(self, opened: OpenFolder, stem: str, name: str, found: os.stat_result) -> None:
        code = None
        if stat.S_ISREG(found.st_mode):
            with contextlib.suppress(OSError):  # it has gone again
                code = read_number(opened.fd, f"{stem}.exit")
        now = time.monotonic()
        if code is not None or now - self.awaited.setdefault(name, now) > _EXIT_PATIENCE:
            self.awaited.pop(name, None)
            self._emit(Topic.JOB_EXITED, name=escape(name), id=stem.removeprefix("hermes_bg_"), code=code)

    def _put(self, name: str, record: Record) -> bool:
        """False if the figures are the same as before. Else the caller has to count its links."""
        old = self.records.get(name)
        self.records[name] = record
        if old:
            if (old.bytes, old.inodes, old.kind, old.links) == (record.bytes, record.inodes, record.kind, record.links):
                return False
            self._count(name, old, -1)
        self._count(name, record, 1)
        return True

    def _count(self, name: str, record: Record, sign: int) -> str:
        """Returns the prefix of its family."""
        self._totals.count((_root_of(name), record.kind), sign, record.bytes, record.inodes)
        if record.links and sign < 0:
            self._totals.unlink(record.links)
        if prefix := names.family_of(name):
            family = self._families.setdefault(prefix, [0, 0])
            family[0] += sign
            family[1] += sign * record.all_bytes
            if not family[0]:
                del self._families[prefix]
        return prefix


def _root_of(name: str) -> str:
    return names.split(name)[0].root if "/" in name else names.TERMINAL.root


def _worth_watching(opened: OpenFolder) -> tuple[bool, int, float]:
    return not opened.folder.is_results, opened.folder.below.count("/"), -opened.found.st_mtime
