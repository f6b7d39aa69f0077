"""The state directory, `<home>/cache/hermesd-tmp`. Any part of it may vanish, so each is made when needed."""

import contextlib
import os

from hermesd_tmp.linux.disk import FULL, space_at
from hermesd_tmp.linux.tree import DIRECTORY
from hermesd_tmp.rules.units import KIB, MIB
from hermesd_tmp.settings.homes import STATE
from hermesd_tmp.settings.resolve import make_private

# Blocks and inodes to give back on a full disk: enough for the ledger's WAL and index, a socket and a pin.
_RESERVE = [f"reserve-{number}" for number in range(6)]
_RESERVE_EACH = 32 * KIB


def open_state(home: str, below: str) -> int:
    """A descriptor for a directory of the state. It is never a symlink, since some of them get emptied."""
    path = f"{home}/{STATE}/{below}"
    try:
        return os.open(path, DIRECTORY)
    except FileNotFoundError:
        make_private(home, path)
    return os.open(path, DIRECTORY)


def fill_reserve(home: str) -> None:
    with contextlib.suppress(OSError):
        space = space_at(home)
        if space.free < MIB or (space.total_inodes and space.free_inodes < 4 * len(_RESERVE)):
            return
        for name in _RESERVE:
            with contextlib.suppress(FileExistsError):
                fd = os.open(f"{home}/{STATE}/{name}", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
                try:
                    os.posix_fallocate(fd, 0, _RESERVE_EACH)
                finally:
                    os.close(fd)


def spend_reserve(home: str, error: OSError | None = None) -> bool:
    """Give the reserve back, unless `error` has another cause than a full disk. True if a retry may now work."""
    if error and error.errno not in FULL:
        return False
    spent = False
    for name in _RESERVE:
        with contextlib.suppress(OSError):
            os.unlink(f"{home}/{STATE}/{name}")
            spent = True
    return spent
