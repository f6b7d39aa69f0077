"""Pinning and unpinning on request."""

import math
import os
from typing import Any

from hermesd_tmp.cache.home import Home
from hermesd_tmp.errors import Error
from hermesd_tmp.rules import names
from hermesd_tmp.rules.text import escape, shown
from hermesd_tmp.rules.verdict import Reason
from hermesd_tmp.state.pins import Pin


def pin(home: Home, name: str, ttl: float | None) -> dict[str, Any]:
    folder, stem = names.split(name)
    wanted = Pin(Reason.PINNED, math.inf if ttl is None else home.runtime.clock() + ttl)
    with home.entry_lock():
        if not any(os.path.lexists(home.path_of(folder.prefix + member)) for member in names.possible_members(stem)):
            raise Error("not_found", f"{shown(name)} is not in the cache", "see hermesd-tmp ls, or history")
        old = home.pins.all().get(name)
        if old and old.reason is Reason.USER_OWNED:
            wanted = old  # already kept for good; a ttl must not shorten that
        home.pins.put(name, wanted)
    return {"name": escape(name), "pinned": True, "until": None if wanted.until == math.inf else wanted.until}


def unpin(home: Home, name: str) -> dict[str, Any]:
    was_pinned = home.pins.drop(name)
    home.record_locations(None)  # again, if a setting still points there
    warnings = []
    if home.pins.get(name):
        warnings.append(f"{shown(name)} stays while terminal.temp_dir or TERMINAL_TEMP_DIR points into it")
    if os.path.lexists(marker := f"{home.path_of(name)}/{names.KEEP_MARKER}"):
        warnings.append(f"{shown(name)} stays until you delete {shown(marker)}")
    return {"name": escape(name), "pinned": bool(warnings), "was_pinned": was_pinned, "warnings": warnings}
