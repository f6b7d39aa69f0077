"""Where temp files go. The first usable candidate wins:

    terminal.temp_dir, TERMINAL_TEMP_DIR, TMPDIR, TMP, TEMP, cache_dir, <home>/cache/terminal, /tmp

This module also runs on Windows, where TMPDIR, TMP and TEMP are ignored.
"""

import contextlib
import os
import stat
import sys
from collections.abc import Callable, Mapping
from typing import NamedTuple

from hermesd_tmp.errors import Error
from hermesd_tmp.settings.envfile import TEMP_VARIABLES, VARIABLES, expand
from hermesd_tmp.settings.homes import area_path, profile_root, root_of
from hermesd_tmp.settings.live import Current
from hermesd_tmp.text import printable, quoted, shown

Flaw = tuple[str, str] | None  # a cause, and its fix


class Candidate(NamedTuple):
    source: str
    label: str  # how a message names it
    value: str  # as written
    path: str
    flaw: Flaw  # why it cannot be a path at all
    lasting: bool  # a setting, as opposed to one process's TMPDIR
    offered: bool = True  # false for a setting that does not count: it is still the user's, but is never handed out


class Resolution(NamedTuple):
    path: str
    source: str
    managed: bool
    warnings: list[str]


def candidates(current: Current, env: Mapping[str, str]) -> list[Candidate]:
    """Every location that the user has named, best first. Those that are not offered come last."""
    if not (current.settings.temp_dir or current.unused or current.envfile.bindings or env.keys() & VARIABLES):
        return []
    from_file = current.envfile.values(env)
    scope = {**env, **from_file} if from_file else env
    found = []
    if value := current.settings.temp_dir:
        found.append(Candidate("config", "terminal.temp_dir", value, *_expand(value, scope), True))
    for name in VARIABLES:
        if (value := scope.get(name, "").strip()) and not (sys.platform == "win32" and name in TEMP_VARIABLES):
            label = f"{name} in .env" if name in from_file else name
            if name in from_file and name in current.envfile.managed:
                label = f"{name} in the managed .env"
            lasting = name in from_file or name not in TEMP_VARIABLES
            found.append(Candidate(name, label, value, *_expand(value, scope), lasting))
    for source, value in current.unused:
        path, flaw = _expand(value, scope)
        if not flaw:
            label = "an unused terminal.temp_dir" if source == "config" else f"an overridden {source} in .env"
            found.append(Candidate(source, label, value, path, None, lasting=True, offered=False))
    scratch = env.get("HERMES_SCRATCH_DIR", "").rstrip("/")
    return [each for each in found if each.source == "config" or each.path != scratch or not scratch]


def resolve(
    home: str,
    current: Current,
    named: list[Candidate],
    is_session: Callable[[str], bool],
    create: bool = True,
    cache_dir: str = "",
) -> Resolution:
    """`cache_dir` is this home's directory in the one of that setting, if it can be used."""
    warnings = ["; ".join(warning) for warning in current.envfile.warnings]
    cache = area_path(home)
    manage = current.settings.manage
    for each in named:
        if not each.offered or (each.source != "config" and not each.flaw and is_session(each.path)):
            continue
        if not each.lasting and _is_sibling_cache(home, each.path):
            continue
        if flaw := each.flaw or unusable(each.path):
            warnings.append(f'{each.label} "{printable(each.value[:300])}" is skipped: {"; ".join(flaw)}')
            continue
        real = os.path.realpath(each.path)
        areas = [os.path.join(os.path.realpath(os.path.dirname(cache)), area) for area in manage]
        if cache_dir and "terminal" in manage:
            areas.append(cache_dir)
        if not each.lasting and any(real.startswith(f"{area}/") for area in areas):
            warnings.append(
                f"{each.label} {shown(each.path)} lies inside the managed cache and is kept only while in use; "
                "pin it, or name it in TERMINAL_TEMP_DIR"
            )
        return Resolution(each.path, each.source, real in areas, warnings)

    if cache_dir:
        return Resolution(cache_dir, "default", "terminal" in manage, warnings)
    flaw, is_link = _make_cache(home, create)
    if not flaw:
        if is_link:
            warnings.append(f"{shown(cache)} is a symlink, so it is yours and is never pruned; remove the link to undo")
        return Resolution(cache, "default", "terminal" in manage and not is_link, warnings)
    warnings.append(f"{shown(cache)} is skipped: {'; '.join(flaw)}")
    if flaw := unusable("/tmp"):
        raise Error("no_temp_dir", f"{warnings[-1]}, and so is /tmp: {'; '.join(flaw)}", "set terminal.temp_dir")
    return Resolution("/tmp", "fallback", False, warnings)


def unusable(path: str) -> Flaw:
    """Why temp files cannot go there, if they cannot."""
    try:
        if not stat.S_ISDIR(os.stat(path).st_mode):
            return ("it is not a directory", "name a directory")
    except FileNotFoundError:
        return ("it does not exist", "create it with mkdir -p")
    except OSError as error:
        return (f"it cannot be reached ({error.strerror})", "check the path")
    return None if os.access(path, os.W_OK | os.X_OK) else ("it is not writable", "check its owner, mode and mount")


def make_private(home: str, directory: str, with_home: bool = True) -> None:
    """Create a directory in a home, and its parents, with mode 0700. A deleted profile is not brought back."""
    if with_home and root_of(home) == home:
        os.makedirs(home, 0o700, exist_ok=True)
    path = home
    for part in directory.removeprefix(f"{home}/").split("/"):
        with contextlib.suppress(FileExistsError):
            os.mkdir(path := f"{path}/{part}", 0o700)


def _make_cache(home: str, create: bool) -> tuple[Flaw, bool]:
    """What is wrong with the default location, if anything, and whether it is a symlink."""
    cache = area_path(home)
    try:
        try:
            mode = os.lstat(cache).st_mode
        except FileNotFoundError:
            if not create:
                return None, False
            make_private(home, cache)
            mode = os.lstat(cache).st_mode
    except OSError as error:
        return (f"it cannot be created ({error.strerror})", f"check {shown(home)}"), False
    return unusable(cache), stat.S_ISLNK(mode)


def _is_sibling_cache(home: str, path: str) -> bool:
    """Whether this is another profile's cache or a profile's root, inherited from a Hermes whose plugin set TMPDIR."""
    if os.path.dirname(path) == os.path.dirname(profile_root(root_of(home), "any")):
        return True
    other = path.removesuffix(area_path(""))
    return other not in (path, home) and root_of(other) == root_of(home)


def _expand(value: str, env: Mapping[str, str]) -> tuple[str, Flaw]:
    """The path that a value stands for, and why it is none."""
    path, unset = expand(value, env)
    if unset is not None:
        return value, (f"the variable {quoted(unset)} is not set", "set it, or write the path out")
    if "\0" in path:
        return value, ("it holds a NUL character", "remove that")
    try:
        if sys.getfilesystemencoding() == "ascii":  # the C locale says nothing of file names; they are UTF-8
            path = os.fsdecode(path.encode("utf-8", "surrogateescape"))
        os.fsencode(path)
    except UnicodeError:
        return value, ("it is not valid text in this locale", "retype it")
    if path.partition("/")[0] == "~" and env.get("HOME"):
        path = env["HOME"] + path[1:]
    path = os.path.expanduser(path)
    if sys.platform == "win32":
        path = path.replace("\\", "/")
    if not os.path.isabs(path):
        return path, ("it is a relative path", "write an absolute one")
    return (path if path.endswith(":/") else path.rstrip("/") or "/"), None
