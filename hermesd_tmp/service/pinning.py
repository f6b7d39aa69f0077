"""Pinning and unpinning on request."""

import math
import os
import stat

from hermesd_tmp import names
from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.roots import Spellings
from hermesd_tmp.errors import Error
from hermesd_tmp.linux.waiting import may_wait
from hermesd_tmp.protocol import Json
from hermesd_tmp.state.pins import Pin, longer
from hermesd_tmp.text import escape, shown


def pin(home: Home, name: str, ttl: float | None) -> Json:
    """A pin is never shortened."""
    may_wait()
    folder = names.split(name)[0]
    asked = Pin(math.inf if ttl is None else round(home.runtime.clock() + ttl, 3))
    home.reach.check(home.caches.path_of(folder.prefix))
    with home.store.entry_lock():
        if not (members := list(home.caches.members_of(name).values())):
            raise Error("not_found", f"{shown(name)} is not in the cache", "see hermesd-tmp ls, or history")
        wanted = longer(asked, home.store.pins.get(name))
        home.store.pins.put(name, wanted)
    warnings = []
    if wanted.until > asked.until:
        warnings.append(f"{shown(name)} is already kept for longer; unpin it first to shorten that")
    is_exposed = home.hermes_prunes and not folder.below  # a shared folder is shielded as a whole
    if is_exposed and all(found and found.st_nlink > 1 and not stat.S_ISDIR(found.st_mode) for found in members):
        warnings.append(f"{shown(name)} is a hard link, which cannot be shielded from Hermes's own pruner; pin a copy")
    until = None if wanted.until == math.inf else wanted.until
    return {"name": escape(name), "pinned": True, "until": until, "warnings": warnings}


def unpin(home: Home, path: str) -> Json:
    """The path is in the form of a name. Pins from when `shared_folders` was different may lie inside its entry.

    Of those it drops the ones on the way to the path, or below it.
    """
    may_wait()
    spellings = Spellings([])
    name = spellings.name_at(home.caches.root_of(path), path)
    inside = [] if spellings.is_folder(name) else list(home.store.pins.inside(name))
    way = {path, *names.split(path)[0].names}
    way |= {names.split(each)[0].prefix + names.stem_of(names.split(each)[1]) for each in way}
    meant = [name, *(each for each in inside if each in way or each.startswith(f"{path}/"))]
    dropped = [each for each in meant if home.store.pins.drop(each)]
    home.record_locations(None)  # again, if a setting still points there
    warnings = []
    if home.store.pins.get(name):
        warnings.append(f"{shown(name)} stays while terminal.temp_dir or TERMINAL_TEMP_DIR points into it")
    above = names.split(name)[0].names
    for each in (*above, *inside):
        if (other := home.store.pins.get(each)) and other.until > home.runtime.clock():
            warnings.append(f"{shown(name)} stays until you unpin {shown(each)}")
    for marker in (f"{home.caches.path_of(each)}/{names.KEEP_MARKER}" for each in (name, *above)):
        if home.reach.can_touch(marker) and os.path.lexists(marker):
            warnings.append(f"{shown(name)} stays until you delete {shown(marker)}")
    return {"name": escape(name), "pinned": bool(warnings), "was_pinned": bool(dropped), "warnings": warnings}
