"""The list of entries and their sizes, kept in memory so that `status` never waits for a scan.

It is a picture for people and subscribers. Nothing is ever deleted on its word.
One thread changes it; `totals` and `digest` may be read from any.
"""

import contextlib
import heapq
import os
import stat
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hermesd_tmp.cache.roots import OpenFolder, open_folders
from hermesd_tmp.cache.runtime import Runtime
from hermesd_tmp.linux import tree
from hermesd_tmp.linux.probes import read_number
from hermesd_tmp.rules import names
from hermesd_tmp.rules.space import Amount
from hermesd_tmp.rules.text import escape
from hermesd_tmp.rules.units import HOUR

HOT_ENTRIES = 200
FAMILY_MIN = 5  # this many names with one prefix show as one line
_SHORTEST_SPAN = 0.04  # over less time than this, a change of size says little about a rate
_EXIT_PATIENCE = 2.0  # a shell creates `.exit` before it writes the code


@dataclass(slots=True)
class Record:
    mask: int
    kind: str
    bytes: int = 0  # of files with one name
    inodes: int = 0
    links: dict[int, int] | None = None  # inode to bytes, for files with several
    extent: int = 0  # what growth goes by: for a job the log's length, which trimming leaves alone
    measured: float = 0.0  # on the monotonic clock

    @property
    def all_bytes(self) -> int:
        return self.bytes + sum(self.links.values()) if self.links else self.bytes


class Line(NamedTuple):
    name: str  # an entry, or the prefix of a family
    kind: str
    bytes: int
    entries: int
    growth: float  # bytes a second


class Digest(NamedTuple):
    largest: Sequence[Line] = ()
    families: Sequence[Line] = ()
    growing: Sequence[Line] = ()


class Inventory:
    def __init__(self, home: str, host: Runtime, publish: Callable[..., None]) -> None:
        self.records: dict[str, Record] = {}
        self.totals = {kind: [0, 0, 0] for kind in names.KINDS}  # entries, bytes, inodes
        self.digest = Digest()
        self.awaited: dict[str, float] = {}  # jobs whose `.exit` is still empty, and since when
        self.is_loaded = False
        self._home, self._host, self._publish = home, host, publish
        self._families: dict[str, list[int]] = {}  # entries, bytes
        self._links: dict[int, list[int]] = {}  # entries that have it, bytes, index of the kind that is charged
        self._growth: dict[str, float] = {}
        self._hot: dict[str, None] = {}  # changed of late, oldest first

    @property
    def total(self) -> Amount:
        return Amount(sum(row[1] for row in self.totals.values()), sum(row[2] for row in self.totals.values()))

    def rescan(self, areas: Sequence[str], measure: bool = True) -> None:
        """Bring the list in line with the disk. Only entries that are new or have new members are measured."""
        with open_folders(self._home, areas) as folders:
            listings = {folder: opened.listing()[0] for folder, opened in folders.items()}
            plain = listings.get(names.TERMINAL, {})
            for name in [name for name in self.records if name not in plain]:
                folder, stem = names.split(name)
                if stem not in listings.get(folder, ()):
                    self.drop(name)
            for folder, entries in listings.items():
                for stem, mask in entries.items():
                    name = folder.prefix + stem
                    if (record := self.records.get(name)) and record.mask == mask:
                        continue
                    if measure:
                        self._host.run_urgent_work()
                        self._measure(folders[folder], stem, name)
                    else:
                        self._put(name, Record(mask, names.kind_of(folder, stem, mask, False)))
        self.is_loaded = True

    def update(self, areas: Sequence[str], entries: Iterable[str]) -> None:
        """Measure these entries again, be they new, changed or gone."""
        with open_folders(self._home, areas) as folders:
            for name in entries:
                self._host.run_urgent_work()
                folder, stem = names.split(name)
                opened = folders.get(folder)
                if opened is None or opened.is_shared_folder(stem) or stem.startswith(names.STAGING_PREFIX):
                    self.drop(name)
                else:
                    self._measure(opened, stem, name)

    def remeasure(self, areas: Sequence[str], everything: bool) -> None:
        """Measure all entries, or only those that have changed of late."""
        if everything:
            self.rescan(areas, measure=self.is_loaded)
        self.update(areas, list(self.records if everything else self._hot))
        self._summarise(self.records if everything else {*self._hot, *(line.name for line in self.digest.largest)})

    def drop(self, name: str, reason: str | None = None) -> None:
        """An entry is gone: for a `reason` of ours, or by somebody else's hand."""
        if (record := self.records.pop(name, None)) is not None:
            self._count(name, record, -1)
            self._growth.pop(name, None)
            self._hot.pop(name, None)
            self.awaited.pop(name, None)
        if record or reason:
            self._publish("entry.removed", name=escape(name), reason=reason)

    def welcome_back(self, name: str) -> None:
        """A restored job has its `.exit`, but has not just exited."""
        folder, stem = names.split(name)
        if self.is_loaded and name not in self.records:
            mask = names.group(names.possible_members(stem))[stem]
            self._put(name, record := Record(mask, names.kind_of(folder, stem, mask, False)))
            self.update([folder.area], [name])
            self._publish("entry.created", name=escape(name), kind=self.records.get(name, record).kind)

    def open_jobs(self) -> list[str]:
        return [name for name, record in self.records.items() if record.mask & (names.LOG | names.EXIT) == names.LOG]

    def _measure(self, opened: OpenFolder, stem: str, name: str) -> None:
        size, found = tree.Size(), {}
        for member in names.possible_members(stem):
            with contextlib.suppress(FileNotFoundError):
                # Relief cannot wait for the end of a large tree, and may remove this very one meanwhile.
                top = tree.measure(opened.fd, member, size, self._host.run_urgent_work)
                found[member] = os.lstat(member, dir_fd=opened.fd) if stat.S_ISDIR(top.st_mode) else top
        if not found:
            self.drop(name)
            return
        mask = names.group(found)[stem]
        kind = names.kind_of(opened.folder, stem, mask, stem in found and stat.S_ISDIR(found[stem].st_mode))
        links = {inode: link[0] for inode, link in size.links.items()} or None
        record = Record(mask, kind, size.own_bytes, size.own_inodes, links, measured=time.monotonic())
        record.extent = found[f"{stem}.log"].st_size if mask & names.LOG else record.all_bytes
        old = self.records.get(name)
        if old and old.measured:
            self._note_growth(name, old, record)
        elif max(each.st_mtime for each in found.values()) > self._host.clock() - HOUR:
            self._heat(name)
        self._put(name, record)
        if not self.is_loaded:
            return
        if old is None:
            self._publish("entry.created", name=escape(name), kind=kind)
        if mask & names.EXIT and (name in self.awaited or not (old and old.mask & names.EXIT)):
            self._announce_exit(opened, stem, name, found[f"{stem}.exit"])

    def _note_growth(self, name: str, old: Record, new: Record) -> None:
        span = new.measured - old.measured
        if span < _SHORTEST_SPAN:
            new.extent, new.measured = old.extent, old.measured
        elif new.extent > old.extent:
            self._growth[name] = (new.extent - old.extent) / span
            self._heat(name)
        else:
            self._growth.pop(name, None)

    def _heat(self, name: str) -> None:
        self._hot.pop(name, None)
        self._hot[name] = None
        if len(self._hot) > HOT_ENTRIES:
            del self._hot[next(iter(self._hot))]

    def _announce_exit(self, opened: OpenFolder, stem: str, name: str, found: os.stat_result) -> None:
        code = None
        if stat.S_ISREG(found.st_mode):
            with contextlib.suppress(OSError):
                code = read_number(opened.fd, f"{stem}.exit")
        now = time.monotonic()
        if code is not None or now - self.awaited.setdefault(name, now) > _EXIT_PATIENCE:
            self.awaited.pop(name, None)
            self._publish("job.exited", name=escape(name), id=stem.removeprefix("hermes_bg_"), code=code)

    def _put(self, name: str, record: Record) -> None:
        old = self.records.get(name)
        self.records[name] = record
        if old:
            if (old.bytes, old.inodes, old.kind, old.links) == (record.bytes, record.inodes, record.kind, record.links):
                return
            self._count(name, old, -1)
        self._count(name, record, 1)

    def _count(self, name: str, record: Record, sign: int) -> None:
        total = self.totals[record.kind]
        total[0] += sign
        total[1] += sign * record.bytes
        total[2] += sign * record.inodes
        for inode, size in record.links.items() if record.links else ():
            link = self._links.setdefault(inode, [0, size, names.KINDS.index(record.kind)])
            link[0] += sign
            if link[0] == (sign > 0):  # the first entry to have it, or the last
                charged = self.totals[names.KINDS[link[2]]]
                charged[1] += sign * link[1]
                charged[2] += sign
            if not link[0]:
                del self._links[inode]
        if prefix := names.family_of(name):
            family = self._families.setdefault(prefix, [0, 0])
            family[0] += sign
            family[1] += sign * record.all_bytes
            if not family[0]:
                del self._families[prefix]

    def _summarise(self, among: Iterable[str]) -> None:
        def line(name: str) -> Line:
            record = self.records[name]
            return Line(name, record.kind, record.all_bytes, 1, self._growth.get(name, 0.0))

        present = (name for name in among if name in self.records)
        families = [
            Line(prefix, "", row[1], row[0], 0) for prefix, row in self._families.items() if row[0] >= FAMILY_MIN
        ]
        self.digest = Digest(
            [line(name) for name in heapq.nlargest(10, present, key=lambda name: self.records[name].all_bytes)],
            heapq.nlargest(5, families, key=lambda family: family.bytes + 4096 * family.entries),
            [line(name) for name in heapq.nlargest(5, self._growth, key=self._growth.__getitem__)],
        )
