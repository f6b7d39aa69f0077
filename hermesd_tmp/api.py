"""Two functions for programs that want one answer and no connection."""

from __future__ import annotations

import os
import sys

from hermesd_tmp.client import Client
from hermesd_tmp.settings.homes import active_home
from hermesd_tmp.text import unescape

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping


def resolve_temp_dir(env: Mapping[str, str] | None = None, home: str | os.PathLike[str] | None = None) -> str:
    """The directory that temp files should go to. Works without a daemon, and on Windows.

    Warnings go to the logger `hermesd_tmp`.
    """
    import logging

    if sys.platform == "linux":
        with Client(home) as client:
            result = client.resolve(env)
        path, warnings = unescape(result["path"]), result["warnings"]
    else:
        from hermesd_tmp.settings.live import LiveSettings
        from hermesd_tmp.settings.resolve import candidates, resolve

        home = active_home() if home is None else os.fspath(home).replace("\\", "/")
        current = LiveSettings(home).current()
        named = candidates(current, os.environ if env is None else env)
        path, _, _, warnings = resolve(home, current, named, lambda _: False)
        if current.problem:
            warnings.append(str(current.problem))
    for warning in warnings:
        logging.getLogger("hermesd_tmp").warning("%s", warning)
    return path


def cleanup_terminal_temp_cache(max_age_hours: float = 72) -> int:
    """Delete what has been idle that long, by mtime, except what is in use.

    Like Hermes's function of this name, it returns how many top-level paths went: a whole triplet is 3.
    """
    with Client() as client:
        return int(client.prune(older_than=max_age_hours * 3600, age_by="mtime")["removed_paths"])
