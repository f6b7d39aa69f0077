"""Short symlinks to temp directories. A Unix socket's path has about 104 bytes, and Hermes's browser needs 81 of them.

The daemon reads them too, so that a hold by either spelling counts.
"""

import contextlib
import os
import stat
import zlib

SHORT = 23  # bytes
_PARENTS = ("/var/tmp", "/tmp")  # /run/user would go at logout
_NAME = 4
_ALPHABET = "abcdefghijklmnopqrstuvwxyz234567"


def link_to(target: str) -> str | None:
    """Made if it is missing, and touched so that no cleaner takes it. None if there is nowhere safe to put it."""
    return next(filter(None, (_link_in(directory, target) for directory in _directories())), None)


def _link_in(directory: str, target: str) -> str | None:
    try:
        with contextlib.suppress(FileExistsError):
            os.mkdir(directory, 0o700)
        for attempt in range(8 if _is_private(directory) else 0):
            number = zlib.crc32(os.fsencode(f"{attempt} {target}"))
            link = f"{directory}/{''.join(_ALPHABET[number >> 5 * place & 31] for place in range(_NAME))}"
            if not os.path.lexists(link):
                _drop_dead(directory)
                with contextlib.suppress(FileExistsError):  # another Hermes is starting too
                    os.symlink(target, link)
            if os.path.islink(link) and os.readlink(link) == target:
                os.utime(link, follow_symlinks=False)
                return link
    except OSError:  # it is read-only, or full
        pass
    return None


def target_of(path: str) -> str:
    """The path in its real spelling, if it goes through one of these links."""
    for directory in _directories():
        link = path[: len(directory) + 1 + _NAME]
        if link.startswith(f"{directory}/") and path[len(link) : len(link) + 1] in ("", "/"):
            with contextlib.suppress(OSError):  # it is no link
                return os.readlink(link) + path[len(link) :] if _is_private(directory) else path
    return path


def directories() -> list[str]:
    """Those that are in use."""
    return [directory for directory in _directories() if os.path.lexists(directory) and _is_private(directory)]


def _directories() -> list[str]:
    paths = [f"{parent}/ht-{os.geteuid()}" for parent in _PARENTS]
    return [path for path in paths if len(path) + 1 + _NAME <= SHORT]


def _is_private(directory: str) -> bool:
    """Whoever can write to it, or replace it, could send Hermes's files anywhere."""
    found, parent = os.lstat(directory), os.stat(os.path.dirname(directory))
    is_fixed = parent.st_mode & stat.S_ISVTX or not parent.st_mode & 0o022
    return bool(is_fixed) and stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid() and not found.st_mode & 0o022


def _drop_dead(directory: str) -> None:
    """Those to sessions that have ended. Any other target might be a mount that hangs."""
    for name in os.listdir(directory):
        try:
            if "/cache/" in os.readlink(link := f"{directory}/{name}") and not os.path.exists(link):
                os.unlink(link)
        except OSError:  # another Hermes has been first
            continue
