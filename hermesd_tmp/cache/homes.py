"""The homes that one process serves: a Hermes root and its profiles."""

import contextlib
import os
import re
import time

from hermesd_tmp.cache.home import Env, Home, open_home
from hermesd_tmp.cache.roots import Spellings, ways_to
from hermesd_tmp.cache.runtime import Runtime
from hermesd_tmp.errors import Error
from hermesd_tmp.events import Event, Problem, Topic
from hermesd_tmp.linux import disk
from hermesd_tmp.linux.reach import Reach
from hermesd_tmp.names import AREAS
from hermesd_tmp.settings.homes import area_path, profile_paths, root_of
from hermesd_tmp.settings.live import Current, Signature
from hermesd_tmp.settings.resolve import Candidate, candidates
from hermesd_tmp.text import shown

_MANY, _REUSE = 8, 50
_is_below_a_root = re.compile(rf"/({'|'.join(AREAS)}|profiles/[^/]+\.tmp)/").search


class Homes:
    def __init__(self, default: str, runtime: Runtime) -> None:
        self.root = root_of(default)
        self._default, self._runtime = default, runtime
        self.reach = Reach(area_path(self.root), lambda problem: runtime.emit(Event(Topic.MOUNT_HUNG, str(problem))))
        self.problems: list[Problem] = []  # with the homes that `discover` last left out
        self._served: dict[str, Home] = {}
        self._recorded: tuple[float, list[str], dict[Home, Current], dict[str, str]] = 0.0, [], {}, {}

    def find(self, path: str | None = None) -> Home:
        """Raises OSError if the home lies on a mount that hangs."""
        if (path := path or self._default) != self.root:
            self.reach.check(area_path(path))
        if home := self._served.get(path):
            return home
        real = os.path.realpath(path)
        for known in filter(self.reach.can_touch, self._paths()):
            if os.path.realpath(known) == real and (known in (self._default, self.root) or os.path.isdir(known)):
                return self._serve(known)
        message = f"this daemon serves {shown(self.root)} and its profiles, not {shown(path)}"
        raise Error("wrong_home", message, "run another daemon for that home, with its own HERMESD_TMP_SOCKET")

    def discover(self) -> list[Home]:
        """Every home that exists now and can be read. One that two names lead to is served once."""
        found: dict[Home, None] = {}
        failures: dict[str, OSError] = {}
        for path in (paths := self._paths(failures)):
            try:
                check_readable(path, self.reach)
                if path == self.root or os.path.isdir(path):
                    found[home := self.find(path)] = None
                    home.caches.follow_cache_dir()
                    roots = [home.caches.default, *(root for root in home.caches.roots.values() if root.place)]
                    home.health.remote = max(self.reach.remote_under(root.path) for root in roots)
            except OSError as error:
                failures[path] = error
            except Error:  # it went in this very moment
                continue
        for path in self._served.keys() - paths if not failures else ():
            if gone := self._served.pop(path, None):
                gone.close()
        fix = "check its owner, mode and mount"
        self.problems = [
            Problem("profile", f"{shown(path)} cannot be read ({error.strerror}), so nothing in it is pruned", fix)
            for path, error in failures.items()
        ] + _find_guests(list(found))
        return list(found)

    def record_locations(self, env: Env = None) -> None:
        """Record what any home's settings, or the caller's environment, point to in any cache.

        With many profiles that is slow, so it is not done again for a moment if none of their settings has changed.
        """
        start, env = time.monotonic(), os.environ if env is None else env
        until, paths, known, last_env = self._recorded
        stats: dict[str, Signature] = {}
        is_recent = start < until and last_env == env and paths == self._paths()
        if is_recent and all(home.live.current(stats=stats) is current for home, current in known.items()):
            return
        paths, homes = self._paths(), self.discover()
        known = {home: home.live.current() for home in homes}
        self.claim([each for current in known.values() for each in candidates(current, env)], homes)
        is_plain = not self.problems and not any(home.health.remote for home in homes)
        lasts = min(_REUSE * (time.monotonic() - start), 1.0) if is_plain and len(homes) > _MANY else 0
        self._recorded = start + lasts, paths, known, dict(env) if lasts else {}

    def claim(self, named: list[Candidate], homes: list[Home] | None = None) -> None:
        lasting = {(each.path, each.source): each for each in named if each.lasting and not each.flaw}.values()
        if not (named := [each for each in lasting if self._may_be_in_a_cache(each.path)]):
            return
        ways = {each: [f"{way}/" for way in ways_to(each.path, self.reach)] for each in named}
        for home in self.discover() if homes is None else homes:
            tops = tuple(f"{top}/" for top in Spellings(home.caches.roots.values()).roots)
            home.caches.claim(each for each in named if any(way.startswith(tops) for way in ways[each]))

    def bad_configs(self, but: Home) -> list[Problem]:
        flawed = ((home, home.live.last_problem) for home in list(self._served.values()) if home is not but)
        return [
            Problem("config", f"nothing is removed in {shown(home.path)}: {problem.message}", problem.hint)
            for home, problem in flawed
            if problem
        ]

    def close(self) -> None:
        for home in list(self._served.values()):
            home.close()

    def _serve(self, path: str) -> Home:
        if path not in self._served:
            top = None if path == self.root else self._serve(self.root)
            self._served.setdefault(path, open_home(path, top, self._runtime, self.reach, self.record_locations))
        return self._served[path]

    def _paths(self, failures: dict[str, OSError] | None = None) -> list[str]:
        profiles = []
        try:
            self.reach.check(f"{self.root}/profiles")
            profiles = profile_paths(self.root)
        except OSError as error:
            if failures is not None:
                failures[f"{self.root}/profiles"] = error
        return list(dict.fromkeys([self._default, self.root, *profiles]))

    def _may_be_in_a_cache(self, path: str) -> bool:
        if not self.reach.can_touch(path):
            return True
        others = tuple(f"{each.path}/" for each in self._serve(self.root).store.cache_dirs.load())
        ways = os.path.normpath(path), os.path.realpath(path)
        return any(_is_below_a_root(way) or f"{way}/".startswith(others) for way in ways)


def check_readable(home: str, reach: Reach) -> None:
    """Raises OSError if it hangs, or is closed to us. It need not exist."""
    reach.check(area_path(home))
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        os.close(os.open(home, os.O_RDONLY | os.O_DIRECTORY))
    disk.exists(None, area_path(home))


def _find_guests(homes: list[Home]) -> list[Problem]:
    """Where a symlink gives two homes one cache, only one of them prunes it: the one that it lies in, or the first."""
    hosts: dict[str, Home] = {}
    problems = []
    real = {home: home.caches.default.real_path for home in homes} if len(homes) > 1 else {}
    for home in sorted(real, key=lambda home: (real[home] != area_path(home.real_path), home.path)):
        host = hosts.setdefault(real[home], home)
        home.health.guest_of = None if host is home else host.path
        if home.health.guest_of:
            message = f"{shown(home.path)} shares the cache of {shown(host.path)}, whose settings say what goes"
            problems.append(Problem("profile", message, "give it a cache directory of its own"))
    return problems
