"""Finding piles and large logs, in the agents' homes and the temp directories. It changes no timestamp."""

import collections
import contextlib
import fnmatch
import glob
import itertools
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import NamedTuple

from hermesd_tmp.linux import mounts, tree
from hermesd_tmp.linux.syscalls import closing_fd, link_of
from hermesd_tmp.names import KEEP_MARKER, is_within
from hermesd_tmp.prune.trim import is_log
from hermesd_tmp.usage import pile_rules as rules
from hermesd_tmp.usage.leak_rules import MIN_IDLE
from hermesd_tmp.usage.pile_rules import Pattern
from hermesd_tmp.usage.places import Places

_ROTATED = re.compile(r"\.(log\.[0-9]+|err)\Z")
_OWN_DIRECTORY = tree.DIRECTORY | os.O_NOATIME  # only the owner may ask for that
_SECONDS = 5.0  # of CPU time


class Pile(NamedTuple):
    directory: str
    pattern: Pattern
    older: dict[str, str]  # the paths of all but the newest members, each with the time of the one that made it old
    members: int
    is_alone: bool  # nothing else is in the directory
    is_exact: bool  # the pattern's glob matches nothing else


@dataclass(slots=True)
class Found:
    piles: list[Pile] = field(default_factory=list)
    logs: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)  # tops that there was no time to finish
    mixed: set[str] = field(default_factory=set)  # directories with a folder in them that is somebody's own


class Search:
    def __init__(self, places: Places, heartbeat: Callable[[], None]) -> None:
        self._places, self._heartbeat = places, heartbeat
        self._known, self._deadline = set(places.all), time.thread_time() + _SECONDS

    def everywhere(self, is_wanted: Callable[[str], bool]) -> Found:
        found, places = Found(), self._places
        for top in filter(is_wanted, dict.fromkeys([*places.agents, *places.chosen, *places.temp])):
            is_the_user_s = top in places.user and top not in places.agents
            try:
                if not (is_the_user_s or any(is_within(top, each) for each in places.ours) or self._in_a_project(top)):
                    self._below(top, ["tmp"] if top in places.temp else [], found)
            except TimeoutError:
                found.left_out.append(top)
        return found

    def in_cache(self, root: str) -> list[Pile]:
        try:
            return [each for each in self._piles(root, self._listing(root), ["tmp"]) if each.pattern.kind == "random"]
        except TimeoutError:
            return []

    def _in_a_project(self, top: str) -> bool:
        """A home or /tmp is no project, even if it has the signs of one."""
        around = set(map(str, PurePath(top, "child").parents))
        around -= {*self._places.agents, *self._places.user, *self._places.temp}
        return any(rules.is_project(self._listing(each)) for each in around)

    def _below(self, top: str, above: list[str], found: Found) -> None:
        """Breadth first, so that what the time does not reach is deep down."""
        queue = collections.deque([(top, above)])
        while queue:
            directory, above = queue.popleft()
            children = self._listing(directory)
            if KEEP_MARKER in children or (directory != top and rules.is_project(children)):
                found.mixed.add(os.path.dirname(directory))
                continue
            found.piles += (piles := list(self._piles(directory, children, above)))
            taken = {path for pile in piles for path in pile.older}
            for name, is_directory in children.items():
                if (path := f"{directory}/{name}") in taken or path in self._known:
                    continue
                if is_directory and rules.is_closed(name):
                    found.mixed.add(directory)
                elif is_directory:
                    queue.append((path, [*(above if directory != top else ()), name]))
                elif is_log(_ROTATED.sub(".log", name)):
                    found.logs.append(path)

    def _piles(self, directory: str, children: dict[str, bool], above: Sequence[str]) -> Iterator[Pile]:
        groups = collections.defaultdict[tuple[Pattern, bool], list[str]](list)
        for count, name in enumerate(children if len(children) >= rules.SMALLEST else ()):
            if not count % tree.HEARTBEAT_EVERY:
                self._beat()
            if pattern := rules.pattern_of(name):
                groups[pattern, children[name]].append(name)
        for (pattern, are_folders), members in groups.items():
            if not (licence := rules.licence(pattern, members, above)):
                continue
            paths, older = self._in_order(directory, pattern, members), dict[str, str]()
            if paths and rules.are_backups(pattern, above):
                sizes = [tree.size_at(path, self._heartbeat).bytes for _, path in paths]
                paths = list(itertools.compress(paths, rules.whole_backups(sizes)))
            for count, (arrival, _) in enumerate(paths[rules.SMALLEST - 1 :], rules.SMALLEST):
                older |= {path: arrival for _, path in paths[len(older) : count - rules.newest_that_stay(count)]}
            linked = _linked_to(directory) if older else ()
            going = (path for path in older if path not in linked and self._may_go(path, are_folders, licence))
            if older := {path: older[path] for path in going}:
                is_exact = len(fnmatch.filter(children, pattern.glob)) == len(members)
                is_alone = len(members) == len(children) and directory not in self._known
                yield Pile(directory, pattern, older, len(members), is_alone, is_exact)

    def _in_order(self, directory: str, pattern: Pattern, members: list[str]) -> list[tuple[str, str]]:
        """Time and path. There are none if they have come all at once, as the parts of one thing do."""
        if pattern.kind != "random":
            return sorted((rules.time_in(name), f"{directory}/{name}") for name in members)
        times = {}
        for path in (f"{directory}/{name}" for name in members):
            with contextlib.suppress(FileNotFoundError):
                times[path] = os.lstat(path).st_mtime
        is_spread = bool(times) and max(times.values()) - min(times.values()) >= MIN_IDLE
        return sorted((f"{mtime:020.3f}", path) for path, mtime in times.items()) if is_spread else []

    def _may_go(self, member: str, is_folder: bool, licence: rules.Licence) -> bool:
        if not rules.may_go(os.path.basename(member), is_folder, licence):
            return False
        if is_folder and any(is_within(place, member) for place in self._known):
            return False
        pending = [member] if is_folder else []
        while pending:
            children = self._listing(directory := pending.pop())
            if not all(rules.may_go(*child, licence) for child in children.items()):
                return False
            pending += [f"{directory}/{name}" for name, is_directory in children.items() if is_directory]
        return True

    def _listing(self, directory: str) -> dict[str, bool]:
        """Whether each is a directory, of the files and directories that are no mount. Another user's has none."""
        self._beat()
        points, is_shared = mounts.table().at, directory in self._places.temp
        try:
            fd = tree.open_directory(None, directory) if is_shared else os.open(directory, _OWN_DIRECTORY)
        except OSError:
            return {}
        with closing_fd(fd), os.scandir(fd) as listing:
            children = (each for each in listing if f"{directory}/{each.name}" not in points)
            plain = (each for each in children if not each.is_symlink() and (not is_shared or _is_ours(each)))
            return {each.name: each.is_dir(follow_symlinks=False) for each in plain}

    def _beat(self) -> None:
        start = time.thread_time()
        if start > self._deadline:
            raise TimeoutError
        self._heartbeat()
        self._deadline += time.thread_time() - start


def glob_of(piles: Sequence[Pile]) -> str:
    """For piles of one pattern, in one directory or in some that are siblings."""
    directory = piles[0].directory
    where = glob.escape(directory) if len(piles) == 1 else f"{glob.escape(os.path.dirname(directory))}/*"
    return f"{where}/{piles[0].pattern.glob}"


def _linked_to(directory: str) -> set[str]:
    """The children that a symlink beside them, such as `current`, may lead to or into, however it spells the way."""
    files = (name for name, is_directory in tree.list_at(directory).items() if not is_directory)
    return {f"{directory}/{part}" for name in files for part in link_of(f"{directory}/{name}").split("/")}


def _is_ours(child: os.DirEntry[str]) -> bool:
    try:
        return child.stat(follow_symlinks=False).st_uid == os.geteuid()
    except OSError:
        return False
