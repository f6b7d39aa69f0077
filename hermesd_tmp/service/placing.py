"""Where Hermes itself is to write. That is `resolve`'s answer, unless it would be worse than no plugin."""

import functools
import os
import time
from typing import NamedTuple

from hermesd_tmp import names
from hermesd_tmp.cache.caches import Caches
from hermesd_tmp.cache.home import Env, Home
from hermesd_tmp.cache.homes import Homes
from hermesd_tmp.events import Problem, Topic
from hermesd_tmp.hermes_plugin import links
from hermesd_tmp.linux import probes
from hermesd_tmp.linux.reach import Reach
from hermesd_tmp.service.locations import locate
from hermesd_tmp.settings.envfile import TEMP_VARIABLES
from hermesd_tmp.settings.placement import directory_at, drawback
from hermesd_tmp.settings.resolve import Resolution, unusable
from hermesd_tmp.state import markers
from hermesd_tmp.text import escape, shown

_PROOF_LASTS = 30  # seconds
_MOST_SAID = 16


class Placement(NamedTuple):
    where: Resolution
    unchanged: Problem | None  # why Hermes's variables stay as they are, if they do


def place(homes: Homes, home: Home, env: Env, create: bool = True) -> Placement:
    env = os.environ if env is None else env
    found = locate(homes, home, env, create)
    given = [path for name in TEMP_VARIABLES if (path := _usable(home.reach, env.get(name, "")))]
    old = Resolution(given[0] if given else "/tmp", "TMPDIR" if given else "fallback", False, found.warnings)
    if session := next(filter(home.caches.is_session, given), None):  # .env may have replaced one of the three
        why = Problem("run", f"it runs under hermesd-tmp run, in {shown(session)}") if session == old.path else None
        if create and home.caches.entries_at(session):
            markers.mark(os.path.dirname(home.caches.default.path), [markers.DOTENV])
        return Placement(old._replace(path=session), why)
    if found.source == "fallback":
        return Placement(old, Problem("location", found.warnings[-1]))
    is_default = found.path == home.caches.default.path and found.source != "config" and not os.path.islink(found.path)
    scratch = home.caches.roots["scratch"]
    if is_default and scratch.is_managed and os.path.realpath(old.path) == scratch.real_path:
        why = Problem("scratch", f"Hermes has pointed it at {shown(old.path)}, which is managed")
        return Placement(old._replace(managed=True), why)
    if is_default and (root := home.caches.roots.get(names.PROFILE_ROOT)):
        home.store.migrate()
        if create and not os.path.isdir(root.path):
            os.close(home.store.state.open(home.store.state.places[0]))  # by which it follows a rename of the profile
            root.create()
        found = found._replace(path=root.path)
    if found.path != old.path and os.path.isdir(found.path):
        new = directory_at(found.path)._replace(
            refuses_sockets=_socket_refusal(found.path, time.monotonic() // _PROOF_LASTS)
        )
        if why := drawback(new, directory_at(old.path), is_chosen=not is_default):
            return Placement(old, why)
    if create and is_default:
        markers.mark(os.path.dirname(home.top.caches.default.path), [markers.DOTENV])
    return Placement(found, None)


def report(home: Home, path: str, unchanged: Problem | None, trouble: str) -> None:
    """Log, once, why the variables stay as they are, or what the plugin could not do."""
    message = f"the plugin could not point Hermes at {shown(path)}: {trouble}"
    home.health.plugin_trouble = Problem("plugin", message, "check that path, and /var/tmp") if trouble else None
    why = unchanged and f"Hermes's TMPDIR stays {shown(path)}, because {unchanged}"
    if (said := str(home.health.plugin_trouble or why or "")) and said not in home.health.said:
        home.health.said = frozenset([said, *list(home.health.said)[:_MOST_SAID]])
        home.emit(Topic.TMPDIR_UNCHANGED, said, path=escape(path))


def git_ceiling(caches: Caches, path: str) -> str | None:
    """With it in GIT_CEILING_DIRECTORIES, a temp directory in a home is no part of a repository of that home."""
    real = os.path.realpath(path)
    roots = (root for root in caches.roots.values() if root.holds(real))
    # What lies beside a cache_dir is the user's, and may well be part of a repository.
    tops = (root.path if root.place else os.path.dirname(root.real_path) for root in roots)
    return next((top for top in tops if ":" not in top), None)


def _usable(reach: Reach, value: str) -> str | None:
    if not value.startswith("/") or "\0" in value:
        return None
    path = links.target_of(value.rstrip("/") or "/")
    return path if reach.can_touch(path) and not unusable(path) else None


@functools.lru_cache(maxsize=16)
def _socket_refusal(path: str, _period: float) -> str:
    return probes.socket_refusal(path)
