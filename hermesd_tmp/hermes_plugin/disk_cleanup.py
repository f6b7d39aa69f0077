"""Keeping Hermes's own disk-cleanup plugin out of the temp directories.

It lists each path under cache/ that a tool call names, and deletes it a week later, whatever uses it. So its list is
filtered as it is read and written. This reads its insides; if they change, nothing is done.
"""

import glob
import os
import sys
from collections.abc import Callable
from typing import Any

NAME = "disk-cleanup"
_MODULE = "hermes_plugins.disk_cleanup.disk_cleanup"
_NOT_TIDIED = "_EMPTY_DIR_PROTECTED_TOP_LEVEL"  # in the home's other folders it removes every empty directory
_IN_EVERY_HOME = ("/cache/terminal/", "/cache/hermesd-tmp/")
_SPARED = "hermesd_tmp_spared"  # in that module, so that the plugins of all profiles share it

Tracked = list[dict[str, Any]]


def keep_out(home: str, directories: list[str]) -> None:
    """Of these too, from now on. A cache_dir in the home is known by its own folder, as the daemon may be down."""
    if not (module := sys.modules.get(_MODULE)):
        return
    is_first = _SPARED not in vars(module)
    spared: set[str] = vars(module).setdefault(_SPARED, set())
    own = [path for depth in ("*", "cache/*") for path in glob.glob(f"{glob.escape(home)}/{depth}/.hermesd-tmp")]
    directories = [f"{home}/cache/terminal", *map(os.path.dirname, own), *directories]
    spared.update(f"{os.path.realpath(each)}/" for each in directories)
    inside = f"{os.path.realpath(home)}/"
    tops = {each.removeprefix(inside).partition("/")[0] for each in list(spared) if each.startswith(inside)}
    vars(module)[_NOT_TIDIED] = tops.union(vars(module).get(_NOT_TIDIED, ()))
    if is_first:
        load: Callable[[], Tracked] = module.load_tracked
        save: Callable[[Tracked], None] = module.save_tracked
        vars(module).update(
            load_tracked=lambda: _without(load(), spared), save_tracked=lambda items: save(_without(items, spared))
        )
        if (listed := load()) != _without(listed, spared):  # a Hermes without this plugin may read it next
            module.save_tracked(listed)


def _without(items: Tracked, spared: set[str]) -> Tracked:
    def would_harm(path: str) -> bool:
        is_on_the_way = any(path.startswith(each) or each.startswith(path) for each in list(spared))
        return is_on_the_way or any(each in path for each in _IN_EVERY_HOME)

    return [item for item in items if not would_harm(f"{item['path']}/")]
