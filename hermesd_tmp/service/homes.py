"""The homes that one process serves: a Hermes root and its profiles."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hermesd_tmp.cache.home import Store
from hermesd_tmp.cache.runtime import Runtime
from hermesd_tmp.errors import Error
from hermesd_tmp.report.status import Overview
from hermesd_tmp.rules.text import shown
from hermesd_tmp.settings.homes import profiles_of, root_of


@dataclass(slots=True)
class Home:
    store: Store
    overview: Overview
    schedule: Callable[[], dict[str, Any]] | None = None  # in a daemon, adds its part to `status`


class Homes:
    def __init__(self, default: str, host: Runtime, on_new: Callable[[Home], None] = lambda _: None) -> None:
        self.root = root_of(default)
        self.served: dict[str, Home] = {}
        self._default, self._host, self._on_new = default, host, on_new

    def find(self, path: str | None) -> Home:
        path = path or self._default
        if path in self.served:
            return self.served[path]
        real = os.path.realpath(path)
        for known in (self._default, self.root, *profiles_of(self.root)):
            if os.path.realpath(known) == real:
                return self._serve(known)
        message = f"this daemon serves {shown(self.root)} and its profiles, not {shown(path)}"
        raise Error("wrong_home", message, "run another daemon for that home, with its own HERMESD_TMP_SOCKET")

    def discover(self) -> list[Home]:
        """Every home that exists now. One that two names lead to is served once."""
        found = [self.find(path) for path in (self._default, self.root, *profiles_of(self.root))]
        return list({id(home): home for home in found}.values())

    def forget(self, home: Home) -> None:
        del self.served[home.store.home]

    def close(self) -> None:
        for home in self.served.values():
            home.store.close()

    def _serve(self, path: str) -> Home:
        if path not in self.served:
            store = Store(path, self._host)
            self.served[path] = Home(store, Overview(store))
            self._on_new(self.served[path])
        return self.served[path]
