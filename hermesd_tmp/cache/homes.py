"""The homes that one process serves: a Hermes root and its profiles."""

import os

from hermesd_tmp.cache.home import Env, Home
from hermesd_tmp.cache.runtime import Runtime
from hermesd_tmp.errors import Error
from hermesd_tmp.rules.names import AREAS
from hermesd_tmp.rules.text import shown
from hermesd_tmp.settings.homes import profiles_of, root_of
from hermesd_tmp.settings.resolve import Candidate, candidates


class Homes:
    def __init__(self, default: str, runtime: Runtime) -> None:
        self.root = root_of(default)
        self._default, self._runtime = default, runtime
        self._served: dict[str, Home] = {}

    def find(self, path: str | None = None) -> Home:
        if home := self._served.get(path := path or self._default):
            return home
        real = os.path.realpath(path)
        for known in self._paths():
            if os.path.realpath(known) == real:
                return self._served.setdefault(known, Home(known, self._runtime, self.record_locations))
        message = f"this daemon serves {shown(self.root)} and its profiles, not {shown(path)}"
        raise Error("wrong_home", message, "run another daemon for that home, with its own HERMESD_TMP_SOCKET")

    def discover(self) -> list[Home]:
        """Every home that exists now. One that two names lead to is served once."""
        return list(dict.fromkeys(map(self.find, self._paths())))

    def record_locations(self, env: Env = None) -> None:
        """Record what any home's settings, or the caller's environment, point to in any cache."""
        for home in self.discover():
            self.claim(candidates(home.live.current(), os.environ if env is None else env))

    def claim(self, named: list[Candidate]) -> None:
        if named := [each for each in named if each.lasting and not each.flaw and _may_be_in_a_cache(each.path)]:
            for home in self.discover():
                home.claim(named)

    def forget(self, home: Home) -> None:
        self._served.pop(home.path, None)

    def close(self) -> None:
        for home in list(self._served.values()):
            home.close()

    def _paths(self) -> list[str]:
        return [self._default, self.root, *profiles_of(self.root)]


def _may_be_in_a_cache(path: str) -> bool:
    spellings = f"{os.path.normpath(path)} {os.path.realpath(path)}"
    return any(f"/{area}/" in spellings for area in AREAS)
