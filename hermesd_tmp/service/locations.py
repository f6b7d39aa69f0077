"""Resolution, with what goes with it on Linux: the warnings, and recording what is the user's."""

import functools
import os
import time

from hermesd_tmp.cache.cache_dirs import PROFILE, TOP
from hermesd_tmp.cache.home import Env, Home
from hermesd_tmp.cache.homes import Homes
from hermesd_tmp.hermes_plugin import links
from hermesd_tmp.hermes_plugin.environment import LONGEST_PATH
from hermesd_tmp.linux.disk import is_ram
from hermesd_tmp.linux.reach import Reach
from hermesd_tmp.settings.live import Current
from hermesd_tmp.settings.placement import way_to
from hermesd_tmp.settings.resolve import Candidate, Resolution, candidates, resolve
from hermesd_tmp.text import shown

_WATCHED = 8  # how many of the user's locations are watched for space


def locate(homes: Homes, home: Home, env: Env, create: bool = True) -> Resolution:
    current = home.live.current()
    if current.settings.cache_dir and not home.caches.current.place:
        home.caches.follow_cache_dir(may_create=True)
    homes.claim(named := candidates(current, os.environ if env is None else env))
    named = [each if each.lasting or each.flaw else each._replace(path=links.target_of(each.path)) for each in named]
    named = [reachable(home.reach, each) for each in named if each.lasting or not _is_superseded(home, each.path)]
    cache = home.caches.current
    found = resolve(home.path, current, named, home.caches.is_session, create, cache.path if cache.place else "")
    if create and found.managed:
        home.caches.mark()
    if trouble := home.caches.trouble:
        found.warnings.insert(0, str(trouble))
    found.warnings[:0] = config_warnings(current)
    if _is_ram(found.path, int(time.monotonic())):
        found.warnings.append(f"{shown(found.path)} is in RAM (tmpfs or ramfs); {way_to('real disk', found.source)}")
    if not found.managed and found.path not in home.health.chosen:
        home.health.chosen = (*home.health.chosen, found.path)[-_WATCHED:]
    return found


def forget_chosen(home: Home) -> None:
    home.health.chosen = ()


def _is_superseded(home: Home, path: str) -> bool:
    """Whether a process has inherited it as its TMPDIR from another profile, or from before cache_dir changed."""
    if path == home.caches.current.path:
        return False
    if path == home.caches.default.path:
        return bool(home.caches.current.place)
    dirs = home.store.cache_dirs
    return any(
        dirs.has(each, TOP) if path == each.path else path.startswith(each.place_of(PROFILE)) and path.endswith("/tmp")
        for each in dirs.known
    )


def reachable(reach: Reach, candidate: Candidate) -> Candidate:
    try:
        if candidate.offered and not candidate.flaw:
            reach.check(candidate.path)
    except OSError as error:
        return candidate._replace(flaw=(str(error.strerror), "bring its server back, or unmount it with umount -l"))
    return candidate


@functools.lru_cache(maxsize=_WATCHED)
def _is_ram(path: str, _second: int) -> bool:
    return is_ram(path)


def config_warnings(current: Current) -> list[str]:
    fatal = [f"{current.problem}. Nothing is removed until this is fixed"] if current.problem else []
    return fatal + [f"{message}; {fix}" for message, fix in current.warnings]


def too_long(path: str) -> list[str]:
    length = len(path) if path.isascii() else len(os.fsencode(path))
    if length <= LONGEST_PATH:
        return []
    return [
        f"{shown(path)} is too long to hold a Unix socket ({length} bytes; without the plugin, Hermes needs at most "
        f"{LONGEST_PATH}); choose a shorter hermesd_tmp.cache_dir or terminal.temp_dir"
    ]
