"""Root, given another user's home, acts as that user. Else it would take their jobs for strangers', and leave state
behind that they cannot write.
"""

import codecs
import os
import pwd

from hermesd_tmp.settings.homes import area_path

Owner = tuple[int, int]  # uid and gid


def owner_of(home: str) -> Owner | None:
    """Who to act as, if not ourselves. It goes by the cache: in a container, root may fill a volume of the user's."""
    path = area_path(home)
    while os.geteuid() == 0 and path != "/":
        try:
            found = os.lstat(path) if path == area_path(home) else os.stat(path)
        except OSError:
            path = os.path.dirname(path)
        else:
            return (found.st_uid, found.st_gid) if found.st_uid else None
    return None


def environment_of(owner: Owner) -> dict[str, str]:
    """Root's own may hold secrets, so only the choice of a temp directory is passed on."""
    names = ("TERMINAL_TEMP_DIR", "TMPDIR", "TMP", "TEMP", "HERMES_SCRATCH_DIR")
    env = {name: os.environ[name] for name in names if name in os.environ}
    try:
        account = pwd.getpwuid(owner[0])
    except KeyError:
        return env | ({"HOME": os.environ["HOME"]} if "HOME" in os.environ else {})
    return env | {"HOME": account.pw_dir, "USER": account.pw_name, "LOGNAME": account.pw_name}


def become(owner: Owner) -> None:
    """For good. Import what is needed first, as the owner may be unable to read this installation."""
    for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "latin-1", "ascii"):
        codecs.lookup(encoding)
    uid, gid = owner
    os.environ.update(environment_of(owner))
    for name in ("XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "DBUS_SESSION_BUS_ADDRESS"):
        os.environ.pop(name, None)
    if os.path.isdir(runtime := f"/run/user/{uid}"):
        os.environ["XDG_RUNTIME_DIR"] = runtime
    try:
        account = pwd.getpwuid(uid)
        os.initgroups(account.pw_name, gid := account.pw_gid)
    except KeyError:
        os.setgroups([])
    os.setgid(gid)
    os.setuid(uid)
