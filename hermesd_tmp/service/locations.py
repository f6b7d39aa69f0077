"""Resolution, with what goes with it on Linux: the warnings, and recording what is the user's."""

import functools
import os
import time
from collections.abc import Mapping

from hermesd_tmp.cache.home import Store
from hermesd_tmp.linux.disk import is_ram
from hermesd_tmp.rules.names import AREAS
from hermesd_tmp.rules.text import shown
from hermesd_tmp.service.homes import Homes
from hermesd_tmp.settings.live import Current
from hermesd_tmp.settings.resolve import LONGEST_PATH, Resolution, candidates, resolve

_WATCHED = 8  # how many of the user's locations are watched for space


def locate(homes: Homes, store: Store, env: Mapping[str, str] | None) -> Resolution:
    current = store.live.current()
    named = candidates(current, os.environ if env is None else env)
    if named and any(each.lasting and not each.flaw and _may_be_in_a_cache(each.path) for each in named):
        for home in homes.discover():  # one profile may point into another's cache
            home.store.claim(named)
    found = resolve(store.home, current, named, store.is_session)
    found.warnings[:0] = config_warnings(current)
    if _is_ram(found.path, int(time.monotonic())):
        found.warnings.append(f"{shown(found.path)} is in RAM (tmpfs or ramfs); point terminal.temp_dir at a real disk")
    if not found.managed and found.path not in store.chosen:
        store.chosen = dict.fromkeys([*store.chosen, found.path][-_WATCHED:])
    return found


def record_locations(homes: Homes, env: Mapping[str, str] | None = None) -> None:
    """Before verdicts: record what any home's settings, or the caller's environment, point to in any cache."""
    stores = [home.store for home in list(homes.served.values())]
    for store in stores:
        named = candidates(store.live.current(), os.environ if env is None else env)
        for other in stores:
            other.claim(named)


@functools.lru_cache(maxsize=_WATCHED)
def _is_ram(path: str, _second: int) -> bool:
    return is_ram(path)


def _may_be_in_a_cache(path: str) -> bool:
    spellings = f"{os.path.normpath(path)} {os.path.realpath(path)}"
    return any(f"/{area}/" in spellings for area in AREAS)


def config_warnings(current: Current) -> list[str]:
    return [f"{current.problem}. Nothing is removed until this is fixed"] if current.problem else []


def too_long(path: str) -> list[str]:
    length = len(path) if path.isascii() else len(os.fsencode(path))
    if length <= LONGEST_PATH:
        return []
    return [
        f"{shown(path)} is too long to hold a Unix socket ({length} bytes; Hermes's execute_code needs at most "
        f"{LONGEST_PATH}); choose a shorter terminal.temp_dir or HERMES_HOME"
    ]
