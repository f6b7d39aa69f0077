"""Pinning and unpinning on request."""

import math
import os
from typing import Any

from hermesd_tmp.cache.home import Store
from hermesd_tmp.cache.roots import entry_lock, path_of
from hermesd_tmp.errors import Error
from hermesd_tmp.linux import disk
from hermesd_tmp.rules import names
from hermesd_tmp.rules.text import escape, shown
from hermesd_tmp.state.pins import Pin


def pin(store: Store, name: str, ttl: float | None) -> dict[str, Any]:
    folder, stem = names.split(name)
    wanted = Pin("pinned", math.inf if ttl is None else store.host.clock() + ttl)
    with entry_lock(store.home, folder) as opened:
        if opened is None or not any(disk.exists(opened.fd, member) for member in names.possible_members(stem)):
            raise Error("not_found", f"{shown(name)} is not in the cache", "see hermesd-tmp ls, or history")
        old = store.pins.all().get(name)
        if old and old.reason == "user_owned":
            wanted = old  # already kept for good; a ttl must not shorten that
        store.pins.put(name, wanted)
    return {"name": escape(name), "pinned": True, "until": None if wanted.until == math.inf else wanted.until}


def unpin(store: Store, name: str) -> dict[str, Any]:
    was_pinned = store.pins.drop(name)
    store.settings()  # records it again if a setting still points there
    warnings = []
    if store.pins.get(name):
        warnings.append(f"{shown(name)} stays while terminal.temp_dir or TERMINAL_TEMP_DIR points into it")
    if os.path.lexists(marker := f"{path_of(store.home, name)}/{names.KEEP_MARKER}"):
        warnings.append(f"{shown(name)} stays until you delete {shown(marker)}")
    return {"name": escape(name), "pinned": bool(warnings), "was_pinned": was_pinned, "warnings": warnings}
