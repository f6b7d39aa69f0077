"""Pinning and unpinning on request."""

import contextlib
import math
import os
import stat
from typing import Any

from hermesd_tmp import names
from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.roots import Spellings
from hermesd_tmp.errors import Error
from hermesd_tmp.linux import mounts
from hermesd_tmp.linux.waiting import may_wait
from hermesd_tmp.state.pins import Pin, longer
from hermesd_tmp.text import escape, shown


def pin(home: Home, name: str, ttl: float | None) -> dict[str, Any]:
    """A pin is never shortened."""
    may_wait()
    folder, stem = names.split(name)
    asked = Pin(math.inf if ttl is None else round(home.runtime.clock() + ttl, 3))
    home.reach.check(directory := home.caches.path_of(folder.prefix))
    paths = [f"{os.path.realpath(directory)}/{member}" for member in names.possible_members(stem)]
    with home.store.entry_lock():
        if not any(path in mounts.table().at or os.path.lexists(path) for path in paths):
            raise Error("not_found", f"{shown(name)} is not in the cache", "see hermesd-tmp ls, or history")
        wanted = longer(asked, home.store.pins.get(name))
        home.store.pins.put(name, wanted)
    warnings = []
    if wanted.until > asked.until:
        warnings.append(f"{shown(name)} is already kept for longer; unpin it first to shorten that")
    is_exposed = home.hermes_prunes and not folder.below  # a shared folder is shielded as a whole
    if is_exposed and len(paths) == 1 and paths[0] not in mounts.table().at and _is_hard_link(paths[0]):
        warnings.append(f"{shown(name)} is a hard link, which cannot be shielded from Hermes's own pruner; pin a copy")
    return {
        "name": escape(name),
        "pinned": True,
        "until": None if wanted.until == math.inf else wanted.until,
        "warnings": warnings,
    }


def _is_hard_link(path: str) -> bool:
    found = os.lstat(path)
    return found.st_nlink > 1 and not stat.S_ISDIR(found.st_mode)


def unpin(home: Home, path: str) -> dict[str, Any]:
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
    for each in (name, *above):
        with contextlib.suppress(OSError):
            home.reach.check(marker := f"{home.caches.path_of(each)}/{names.KEEP_MARKER}")
            if os.path.lexists(marker):
                warnings.append(f"{shown(name)} stays until you delete {shown(marker)}")
    return {"name": escape(name), "pinned": bool(warnings), "was_pinned": bool(dropped), "warnings": warnings}
