"""The value of `retain`: globs for paths outside the cache, each with the age at which they go.

A glob is refused if it could reach what a Hermes home or a system cannot do without, or if it would take whatever
happens to lie at the top of a home.
"""

import fnmatch
import glob
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from hermesd_tmp.errors import Error, refusal
from hermesd_tmp.quantities import DAY, OFF, parse_duration
from hermesd_tmp.settings import shared_folders
from hermesd_tmp.settings.homes import STATE, area_path, root_of
from hermesd_tmp.text import shown

KEY = "retain"
EXAMPLE = 'write {"~/.hermes/cron/output/*/*": 14d}'
_IN_A_HOME = ("config.yaml", ".env", "auth.json", "state.db", "state.db-wal", "SOUL.md", "cron/jobs.json", STATE)
_FOLDERS_IN_A_HOME = ("memories", "skills", "plugins", "hermes-agent")
_IN_THE_SYSTEM = ("/etc", "/usr", "/bin", "/lib", "/boot", "/dev", "/proc", "/sys")
_SPELT_OUT = 3  # characters at the start of a name


class Rule(NamedTuple):
    glob: str  # absolute
    age: float

    @property
    def parts(self) -> list[str]:
        return self.glob.split("/")

    def overlaps(self, path: str) -> bool:
        """Whether it matches that path, a folder above it, or something below it."""
        return all(map(matches, path.split("/"), self.parts))


def matches(name: str, part: str) -> bool:
    """As in a shell, only a dot matches a leading dot."""
    return fnmatch.fnmatchcase(name, part) and (part.startswith(".") or not name.startswith("."))


def parse(text: str) -> tuple[Rule, ...]:
    if text.lower() in OFF:
        return ()
    return tuple(_rule(*item) for item in shared_folders.items(text, "a path with an age", EXAMPLE))


def check(rules: Sequence[Rule], home: str) -> None:
    """Raises Error for one that is too wide."""
    root, user = root_of(home), os.path.expanduser("~")
    for rule in rules:
        roots = {root, os.path.realpath(root)}
        profiles = {f"{each}/profiles/{_profile_in(rule, each)}" for each in roots}
        vital = [f"{each}/{name}" for each in sorted(roots | profiles) for name in (*_IN_A_HOME, *_FOLDERS_IN_A_HOME)]
        vital += [*map(area_path, sorted(roots | profiles)), f"{user}/.ssh", *_IN_THE_SYSTEM]
        if reached := next(filter(rule.overlaps, vital), None):
            raise refusal(rule.glob, f"is too wide: it reaches {shown(reached)}", "name the folder that piles up")
        literal = next((count for count, part in enumerate(rule.parts) if glob.has_magic(part)), len(rule.parts) - 1)
        directory, name = "/".join(rule.parts[:literal]), rule.parts[literal]
        users = {user, os.path.realpath(user)}
        is_a_program_s = os.path.dirname(directory) in users and os.path.basename(directory).startswith(".")
        is_top = directory in roots | profiles | users or is_a_program_s or directory.count("/") < 2
        if is_top and (glob.has_magic(name[:_SPELT_OUT]) or not glob.has_magic(name)):
            cause = f"is too wide: it takes what lies at the top of {shown(directory or '/')}"
            raise refusal(
                rule.glob, cause, "name the folder that piles up and add /*, or spell out how the names start"
            )


def suggestion(pattern: str, home: str, times: Sequence[float], now: float) -> str | None:
    """A line for a pile whose older members have these times. None if it would be refused."""
    days = min(max(round((now - max(times, default=now)) / DAY), 1), 14)
    try:
        check([Rule(pattern, days * DAY)], home)
    except Error:
        return None
    user = glob.escape(os.path.realpath(os.path.expanduser("~")))
    return shared_folders.spell(f"~{pattern[len(user) :]}" if pattern.startswith(f"{user}/") else pattern, f"{days}d")


def _rule(written: str, age: str) -> Rule:
    path = glob.escape(os.path.expanduser("~")) + written[1:] if written.partition("/")[0] == "~" else written
    if not (path.startswith("/") and path.isprintable()):
        raise refusal(written, "is not an absolute path", "start it with / or ~/")
    if ".." in path.split("/") or "**" in path:
        raise refusal(written, "has .. or **, which could lead anywhere", "write one * for each level")
    if re.search("{.*,.*}", path):
        raise refusal(written, "has {a,b}, which only a shell knows", "write one rule for each")
    if not (seconds := parse_duration("infinity" if age.lower() in OFF else age)):
        raise refusal(written, "has an age of 0, which would delete everything", "write one like 14d")
    return Rule("/" + os.path.normpath(path).lstrip("/"), seconds)


def _profile_in(rule: Rule, root: str) -> str:
    """The rule's own part where a profile's name stands, or a name that matches it."""
    part = next(iter(rule.parts[root.count("/") + 2 :]), "*")
    return part.replace("*", "x").replace("?", "x")
