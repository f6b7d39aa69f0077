"""What could go, least loss first. Listing changes nothing.

An id is a checksum of what was shown, oldest first, so it needs no storage and works on a full disk. Whoever takes it
finds the part of today's offer that has this checksum. What has come since is left, and any other change refuses it.
"""

import collections
import dataclasses
import fnmatch
import math
import os
from _blake2 import blake2s  # hashlib would load OpenSSL, which takes 4 MB
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hermesd_tmp import names
from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.trash import Item, total
from hermesd_tmp.linux import extents, mounts, process, tree, uses
from hermesd_tmp.linux.inodes import InodeMap
from hermesd_tmp.linux.tree import open_if_there
from hermesd_tmp.names import is_within
from hermesd_tmp.prune import outside, retained, trim
from hermesd_tmp.prune.entry import Entry
from hermesd_tmp.prune.scan import Scope, Survey, surveying
from hermesd_tmp.quantities import KIB, MIB, format_duration, format_size
from hermesd_tmp.settings import retain
from hermesd_tmp.settings.programs import find_program
from hermesd_tmp.text import NAMED, counted, escape, named, some_of
from hermesd_tmp.usage import piles, tools
from hermesd_tmp.usage.candidates import purgeable
from hermesd_tmp.usage.leak_rules import MIN_IDLE
from hermesd_tmp.usage.piles import Pile
from hermesd_tmp.usage.places import places_of
from hermesd_tmp.usage.tools import ToolCache

OUTSIDE = (*(tool.name for tool in tools.TOOLS), "pile", "log")
KINDS = ("trash", "expired", "leak", *OUTSIDE, "unsaved")
_LEAST_BYTES, _LEAST_INODES = 100 * KIB, 1000
_CHECKSUM = 7  # characters


class Part(NamedTuple):
    item: Item
    stamp: object  # it changes when the item does
    is_held: bool = False


@dataclass(frozen=True, slots=True)
class Offer:
    kind: str
    home: Home
    path: str
    loses: str
    parts: Sequence[Part]  # oldest first
    idle: float | None = None  # what an entry needs to go, if not max_age
    retain: str | None = None  # the rule that would keep it from growing back
    cache: ToolCache | None = None

    @property
    def items(self) -> list[Item]:
        return [part.item for part in self.parts if not part.is_held]

    @property
    def id(self) -> str:
        *_, last = self._ids(part for part in self.parts if not part.is_held)
        return last

    @property
    def age_by(self) -> str | None:
        return "mtime" if self.kind == "pile" else None

    def bears_on(self, path: str) -> bool:
        """Whether it would free some of that folder, that file, or the files of that glob."""
        names = (self.home.caches.path_of(item.name) if not item.batch else item.batch for item in self.items)
        return any(is_within(each, path) or fnmatch.fnmatchcase(each, path) for each in names)

    def shown_as(self, wanted: str) -> list[Item] | None:
        """What that id stands for, of this offer. One that has been opened since is in it, and the door keeps it."""
        for parts in ([part for part in self.parts if not part.is_held], self.parts):
            for count, each in enumerate(self._ids(parts), 1):
                if each == wanted:
                    return [part.item for part in parts[:count]]
        return None

    def _ids(self, parts: Iterable[Part]) -> Iterator[str]:
        checksum = blake2s(self.kind.encode())
        for part in parts:
            checksum.update(ascii((part.item.name, part.stamp)).encode())
            yield f"{self.kind}-{names.session_stem(checksum.digest())[2:][:_CHECKSUM]}"


class Finder:
    def __init__(self, homes: Sequence[Home], scope: Scope, device: str | None = None) -> None:
        """With a `device`, it looks outside the caches only on that disk."""
        self.left_out: list[str] = []
        self._device = device
        self._homes, self._scope = [home for home in homes if not home.health.guest_of], scope
        self._env: Mapping[str, str] = os.environ if scope.env is None else scope.env
        self._places, self._top = places_of(homes, self._env), homes[0].top
        self._heartbeat = self._top.runtime.run_urgent_work

    def offers(self, kinds: Iterable[str] = KINDS) -> list[Offer]:
        """Those that are worth showing."""
        amounts = [(offer, total(offer.items)) for offer in self.all(kinds)]
        large = [(offer, it) for offer, it in amounts if it.bytes >= _LEAST_BYTES or it.inodes >= _LEAST_INODES]
        return [offer for offer, _ in sorted(large, key=lambda pair: (KINDS.index(pair[0].kind), -pair[1].bytes))]

    def all(self, kinds: Iterable[str]) -> list[Offer]:
        wanted, found = set(kinds), list[Offer]()
        for home in self._homes:
            found += self._of_the_trash(home) if wanted & {"trash", "unsaved"} else ()
            found += self._of_the_cache(home) if wanted & {"expired", "leak"} else ()
        for cache in tools.caches(self._homes, self._env):
            found += self._of_a_tool(cache) if cache.tool.name in wanted and self._is_here(cache.path) else ()
        if wanted & {"pile", "log"}:
            searched = piles.Search(self._places, self._heartbeat).everywhere(self._is_here)
            self.left_out = searched.left_out
            found += [self._of_piles(alike) for alike in self._joined(searched)]
            found += filter(None, map(self._of_a_log, searched.logs))
        return [offer for offer in found if offer.kind in wanted]

    def _is_here(self, path: str) -> bool:
        return self._device in (None, mounts.table().holding(path).device)

    def _of_the_trash(self, home: Home) -> Iterator[Offer]:
        def parts(items: Iterable[Item]) -> list[Part]:
            return [Part(item, item.batch) for item in sorted(items, key=lambda item: (item.since, item.name))]

        path, spared = f"{home.caches.current.places[0]}/trash", home.store.trash.spared()
        if plain := parts(purgeable(home, None)):
            yield Offer("trash", home, path, f"the undo for {counted(len(plain), 'removed entry')}", plain)
        if spared:
            which = some_of([escape(item.name) for item in spared[:NAMED]], len(spared))
            loses = f"what the trash keeps because it has unsaved work, or may be in use: {which}"
            yield Offer("unsaved", home, path, loses, parts(spared))

    def _of_the_cache(self, home: Home) -> Iterator[Offer]:
        search, age = piles.Search(self._places, self._heartbeat), home.settings.max_age
        with surveying(home, self._scope) as survey:
            due = (each for each in survey.entries() if not (survey.judge(each).keep or survey.unsaved_work(each)))
            expired = sorted(self._parts(survey, due), key=lambda part: (part.item.since, part.item.name))
        loses = f"{counted(len(expired), 'entry')} that the next sweep would remove, idle for {format_duration(age)}"
        yield Offer("expired", home, home.caches.current.path, loses, expired)
        gone = {part.item.name for part in expired}
        for root in home.caches.managed():
            for pile in search.in_cache(root.real_path) if root.real_path in self._places.ours else ():
                members = [root.prefix + os.path.basename(path) for path in pile.older]
                with surveying(home, dataclasses.replace(self._scope, max_age=MIN_IDLE, thorough=True)) as survey:
                    entries = filter(None, (survey.entry(name) for name in members if name not in gone))
                    parts = list(self._parts(survey, (entry for entry in entries if not entry.checkouts)))
                yield Offer("leak", home, f"{root.path}/{pile.pattern.shown}", _older([pile], parts), parts, MIN_IDLE)

    def _of_a_tool(self, cache: ToolCache) -> Iterator[Offer]:
        """Not while a process uses it: a program that uvx has started runs from there."""
        tool, size, shared = cache.tool, tree.Size(), 0
        has_place = any(is_within(each, cache.path) for each in (*self._places.agents, *self._places.user))
        if has_place or any(mounts.table().within(cache.path)) or not os.path.exists(f"{cache.path}/{tool.sign}"):
            return
        if not find_program(cache.command[0], self._top.path, self._env):
            return
        with open_if_there(cache.path) as fd:
            if fd is None or os.fstat(fd).st_uid != os.geteuid():
                return
            for child in (each for each in tool.parts or ["."] if os.path.lexists(f"{cache.path}/{each}")):
                tree.measure(fd, child, size, self._heartbeat)
                if mounts.table().holding(cache.path).type in extents.CAN_SHARE:
                    shared += extents.unfreeable(fd, child, self._heartbeat)
            stamp = os.fstat(fd).st_ino
        users = {use.pid for use in uses.scan([cache.path], self._heartbeat).uses}
        item = Item(cache.path, 0, max(size.freed(InodeMap()) - shared, 0), size.inodes)
        part = Part(item, stamp, is_held=bool(users - process.lineage(self._scope.asker) - process.readers()))
        yield Offer(tool.name, cache.home, cache.path, tool.loses, [part], cache=cache)

    def _joined(self, found: piles.Found) -> Iterable[list[Pile]]:
        """Piles of one pattern in sibling folders, as each cron job has its own, make one offer.

        Not beside a folder that is somebody's own, which their `retain` rule would reach.
        """
        groups = collections.defaultdict[object, list[Pile]](list)
        for pile in found.piles:
            above = os.path.dirname(pile.directory)
            is_apart = pile.directory in self._places.all or above in self._places.all or above in found.mixed
            groups[pile.directory if is_apart else f"{above}/*", pile.pattern].append(pile)
        return groups.values()

    def _of_piles(self, alike: list[Pile]) -> Offer:
        first, home, parts = alike[0], self._home_of(alike[0].directory), list[Part]()
        older = {path: since for pile in alike for path, since in pile.older.items()}
        idle = MIN_IDLE if first.pattern.kind == "random" else -math.inf
        scope = dataclasses.replace(self._scope, max_age=idle, age_by="mtime", thorough=True)
        for roots, portion in outside.in_portions(home, older):
            with surveying(home, dataclasses.replace(scope, roots=roots)) as survey:
                parts += self._parts(survey, outside.entries(survey, portion))
        parts.sort(key=lambda part: (older.get(part.item.name, ""), part.item.name))
        path = first.directory if first.is_alone else f"{first.directory}/{first.pattern.shown}"
        path = os.path.dirname(first.directory) if len(alike) > 1 else path
        times = [part.item.since for part in parts]
        rule = retain.suggestion(piles.glob_of(alike), home.path, times, home.runtime.clock())
        can_retain = all(pile.is_exact and retained.has_undo(home, pile.directory) for pile in alike)
        return Offer("pile", home, path, _older(alike, parts), parts, idle, rule if can_retain else None)

    def _of_a_log(self, path: str) -> Offer | None:
        """Each MiB of its middle is a part, so that an id takes none that was written later."""
        home = self._home_of(path)
        tail = home.settings.log_tail
        try:
            found = os.lstat(path)
            gain = trim.gain_from(found.st_size, found.st_blocks * 512, found.st_nlink, tail) if tail < math.inf else 0
            if gain < MIB or home.store.pins.get(path) or not trim.is_text(path):
                return None
        except OSError:
            return None
        count = trim.hole_in(found.st_size, tail)[1] // MIB
        sizes = [min(max(gain - later * MIB, 0), MIB) for later in reversed(range(count))]  # the first may be holes
        parts = [Part(Item(path, 0, size, 0, file=path), found.st_ino) for size in sizes]
        loses = f"this log but for its first MiB and its last {format_size(tail)}, with zeros in between"
        return Offer("log", home, path, loses, parts)

    def _parts(self, survey: Survey, entries: Iterable[Entry]) -> Iterator[Part]:
        names_left = InodeMap()
        for entry in entries:
            is_held = survey.judge(entry).keep
            size = 0 if is_held else survey.item_of(entry, names_left).bytes
            yield Part(Item(entry.facts.name, entry.facts.modified, size, entry.size.inodes), stamp_of(entry), is_held)

    def _home_of(self, path: str) -> Home:
        around = [home for home in self._homes if path.startswith(f"{home.real_path}/") or path == home.real_path]
        return max(around, key=lambda home: len(home.real_path), default=self._top)


def stamp_of(entry: Entry) -> int:
    return tree.fingerprint_of(entry.members.values()) + entry.fingerprint


def _older(alike: Sequence[Pile], parts: Sequence[Part]) -> str:
    count, every = sum(not part.is_held for part in parts), sum(pile.members for pile in alike)
    return f"the oldest {count:,} of the {every:,} named {named(escape(alike[0].pattern.glob))}"
