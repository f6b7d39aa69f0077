"""Pinning and unpinning on request."""

import contextlib
import math
import os
import stat
from typing import Any

from hermesd_tmp.cache.home import Home
from hermesd_tmp.errors import Error
from hermesd_tmp.linux import mounts
from hermesd_tmp.linux.waiting import may_wait
from hermesd_tmp.rules import names
from hermesd_tmp.rules.text import escape, shown
from hermesd_tmp.rules.verdict import Reason
from hermesd_tmp.state.pins import Pin, longer


def pin(home: Home, name: str, ttl: float | None) -> dict[str, Any]:
    """A pin is never shortened."""
    may_wait()
    folder, stem = names.split(name)
    asked = Pin(Reason.PINNED, math.inf if ttl is None else round(home.runtime.clock() + ttl, 3))
    home.reach.check(directory := home.path_of(folder.prefix))
    paths = [f"{os.path.realpath(directory)}/{member}" for member in names.possible_members(stem)]
    with home.entry_lock():
        if not any(path in mounts.table().at or os.path.lexists(path) for path in paths):
            raise Error("not_found", f"{shown(name)} is not in the cache", "see hermesd-tmp ls, or history")
        wanted = longer(asked, home.pins.all().get(name))
        home.pins.put(name, wanted)
    warnings = [f"{shown(name)} is already kept for longer; unpin it first to shorten that"] * (
        wanted.until > asked.until
    )
    if home.hermes_prunes and len(paths) == 1 and paths[0] not in mounts.table().at and _is_hard_link(paths[0]):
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


def unpin(home: Home, name: str) -> dict[str, Any]:
    may_wait()
    was_pinned = home.pins.drop(name)
    home.record_locations(None)  # again, if a setting still points there
    warnings = []
    if home.pins.get(name):
        warnings.append(f"{shown(name)} stays while terminal.temp_dir or TERMINAL_TEMP_DIR points into it")
    with contextlib.suppress(OSError):
        home.reach.check(marker := f"{home.path_of(name)}/{names.KEEP_MARKER}")
        if os.path.lexists(marker):
            warnings.append(f"{shown(name)} stays until you delete {shown(marker)}")
    return {"name": escape(name), "pinned": bool(warnings), "was_pinned": was_pinned, "warnings": warnings}
