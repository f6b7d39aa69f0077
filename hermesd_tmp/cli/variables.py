"""The environment variables that say where temp files go, for `run` and `resolve --export`.

A variable that somebody else has set is theirs. To tell, RECORD lists each that was set here, with a checksum of its
value. So a nested shell or `run` moves those along, and leaves one alone that has been changed since.
"""

import os
import zlib
from collections.abc import Mapping

from hermesd_tmp import names
from hermesd_tmp.hermes_plugin import links
from hermesd_tmp.hermes_plugin.environment import CEILING, LONGEST_PATH, TEMP, needs_quotes

# Claude Code's, and that of Bun, which opencode runs on. Both go before TMPDIR.
OF_AGENTS = ("CLAUDE_CODE_TMPDIR", "BUN_TMPDIR")
RECORD = "HERMESD_TMP_EXPORTED"


def as_given(env: Mapping[str, str]) -> dict[str, str]:
    """Without the variables that were set here."""
    listed = env.get(RECORD, "").split(",")
    ours = {name for name in (*TEMP, *OF_AGENTS) if _token(name, env.get(name, "")) in listed}
    return {name: value for name, value in env.items() if name not in ours and name != RECORD}


def pointed_at(path: str, given: Mapping[str, str]) -> dict[str, str]:
    """An environment in which each variable that `given` lacks has this path."""
    try:
        runs_programs = not os.statvfs(path).f_flag & os.ST_NOEXEC
    except OSError:
        runs_programs = False
    wanted = (*TEMP, *OF_AGENTS) if runs_programs else TEMP  # Bun loads libraries from its directory
    added = {name: path for name in wanted if not given.get(name)}
    record = {RECORD: ",".join(_token(name, path) for name in added)} if added else {}
    return {**given, **added, **record}


def for_session(path: str, is_managed: bool, env: Mapping[str, str]) -> dict[str, str]:
    """TMPDIR, TMP and TEMP are replaced whoever set them. They stay off the record, so that an rc file keeps them."""
    found = as_given(env) | dict.fromkeys(TEMP, path)
    if short := spelled(path):
        found = pointed_at(short, found)
    return with_ceiling(os.path.dirname(path), found) if is_managed else found


def spelled(path: str) -> str | None:
    """As the plugin gives a path to Hermes's commands: through a link if it is too long for sockets, or needs quotes.

    None if it is too long and no link can be made. A session uses its parent's link, so it leaves none behind.
    """
    fits = len(os.fsencode(path)) <= LONGEST_PATH
    directory = os.path.dirname(path) if names.is_session(os.path.basename(path)) else path
    if (not fits or needs_quotes(path)) and (link := links.link_to(directory)):
        return link + path.removeprefix(directory)
    return path if fits else None


def with_ceiling(cache: str, env: dict[str, str]) -> dict[str, str]:
    """Else git would take a temp directory for a part of a repository of the home."""
    if ":" in cache or cache in env.get(CEILING, "").split(":"):
        return env
    return env | {CEILING: ":".join(filter(None, (env.get(CEILING), cache)))}


def _token(name: str, value: str) -> str:
    return f"{name}:{zlib.crc32(os.fsencode(value)):08x}"
