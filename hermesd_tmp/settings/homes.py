"""Hermes homes, their profiles, and where their daemon listens."""

from __future__ import annotations

import os
import re
import sys

from hermesd_tmp.errors import Error
from hermesd_tmp.text import quoted, shown

# Of Hermes 0.19.0, `backup` skips symlinks and fails on a socket, `--clone-all` skips `*.tmp` and `*.sock`, and
# `import` refuses a symlink. The names in the state follow from that.
STATE = "cache/hermesd-tmp"
PLUGIN = "plugins/hermesd-tmp"
UNSAVED = ".cache"  # in the state directory; `hermes backup` skips directories of this name
RESERVE = f"{UNSAVED}/reserve.tmp"
_PROFILE = r"[a-z0-9][a-z0-9_-]{0,63}"


def configured_home() -> str:
    """`$HERMES_HOME`, else the platform's default."""
    home = os.environ.get("HERMES_HOME", "").strip()
    if sys.platform == "win32":
        local = os.environ.get("LOCALAPPDATA") or os.path.expanduser("~/AppData/Local")
        return os.path.expanduser(home or f"{local}/hermes").replace("\\", "/").rstrip("/")
    return os.path.abspath(os.path.expanduser(home or "~/.hermes"))


def has_plugin(home: str) -> bool:
    return os.path.isdir(f"{home}/{PLUGIN}")


def root_of(home: str) -> str:
    parent, name = os.path.split(home)
    return os.path.dirname(parent) if os.path.basename(parent) == "profiles" and re.fullmatch(_PROFILE, name) else home


def profile_name(home: str) -> str:
    """As `--profile` takes it."""
    return "default" if home == root_of(home) else os.path.basename(home)


def area_path(home: str, area: str = "terminal") -> str:
    """With `profile_root`, the one place that spells a managed directory. On Linux, ask its `Root`."""
    return f"{home}/cache/{area}"


def profile_root(root: str, profile: str) -> str:
    """Outside the profile, which its export takes whole; and `*.tmp`, which a clone of the root leaves out."""
    return area_path(root, f"profiles/{profile}.tmp")


def profile_paths(root: str) -> list[str]:
    """From their names alone, since one may be a mount that hangs. Raises OSError if they cannot be listed."""
    try:
        names = sorted(os.listdir(f"{root}/profiles"))
    except (FileNotFoundError, NotADirectoryError):
        return []
    return [f"{root}/profiles/{name}" for name in filter(re.compile(_PROFILE).fullmatch, names)]


def profiles_of(root: str) -> list[str]:
    try:
        return [path for path in profile_paths(root) if os.path.isdir(path)]
    except OSError:
        return []


def active_home(profile: str | None = None) -> str:
    """The home that Hermes would use: the named profile, one named by HERMES_HOME, or `active_profile`."""
    home = configured_home()
    root = root_of(home)
    origin = ""
    if profile is None:
        if root != home:
            return home
        try:
            with open(f"{root}/active_profile", "rb") as file:
                profile = file.read(256).decode(errors="replace").strip("\ufeff \t\r\n") or "default"
        except OSError:
            return home
        origin = f" (named in {shown(root)}/active_profile)"
    if profile == "default":
        return root
    if not re.fullmatch(_PROFILE, profile) or not os.path.isdir(f"{root}/profiles/{profile}"):
        known = ", ".join(["default", *map(os.path.basename, profiles_of(root))])
        raise Error("no_profile", f"there is no profile {quoted(profile)}{origin}", f"give --profile one of: {known}")
    return f"{root}/profiles/{profile}"


def user_name(uid: int | None = None) -> str:
    import pwd  # Windows has none

    uid = os.geteuid() if uid is None else uid
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def socket_paths(home: str, as_client: bool = False, owner: int | None = None) -> list[str]:
    """Where a daemon for this home may listen, in the order to try. Root names the `owner` that it acts for."""
    if chosen := os.environ.get("HERMESD_TMP_SOCKET"):
        return [os.path.abspath(chosen)]
    paths = []
    if (runtime := os.environ.get("XDG_RUNTIME_DIR", "")).startswith("/"):
        paths.append(f"{runtime}/hermesd-tmp.sock")
    # Under cron or a system service the variable is not set, but the user unit may be there all the same.
    last = [f"/run/user/{owner or os.geteuid()}/hermesd-tmp.sock"] if as_client and (owner or not paths) else []
    return [*paths, f"/run/hermesd-tmp/{user_name(owner)}.sock", f"{root_of(home)}/{STATE}/sock", *last]
