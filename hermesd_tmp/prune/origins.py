"""Who made each entry, from its birth time, the commands that agents have reported, and the names of sessions."""

import contextlib
import dataclasses
import functools

from hermesd_tmp import names
from hermesd_tmp.cache.caches import Caches
from hermesd_tmp.cache.home import Home
from hermesd_tmp.errors import Error
from hermesd_tmp.linux import process
from hermesd_tmp.linux.disk import birth_time
from hermesd_tmp.quantities import KIB
from hermesd_tmp.state.origins import Command, Commands, Origin

_UNKNOWN = Origin()
_TICK = 0.01  # a process's start is rounded down to this
_TIDY_EVERY = 256 * KIB  # about 2,000 commands
_NEWEST = 1000  # stay in any case, for what comes back from the trash


class Origins:
    def __init__(self, home: Home) -> None:
        self._home = home

    @functools.cached_property
    def _commands(self) -> Commands:
        return self._home.store.commands.read()

    def of(self, name: str) -> Origin:
        session = ""
        if names.is_session(names.split(name)[1]):
            with contextlib.suppress(OSError, Error):  # the leases cannot be read
                session = lease.name if (lease := self._home.store.leases.get(name)) else ""
        if names.SECRET_PREFIX in name:
            return _UNKNOWN  # each command of each conversation makes the shell's snapshot anew
        born = birth_of(self._home.caches, name) if session or self._commands.all else None
        return self._commands.origin(name, born[0], session, born[1]) if born else _UNKNOWN

    def of_process(self, pid: int) -> Origin:
        """It belongs to the command during which it started."""
        if not (found := process.find(pid)):
            return _UNKNOWN
        origin = self._commands.origin("", process.boot_time() + found.started_after_boot + _TICK)
        return dataclasses.replace(origin, program=process.program_of(pid))


def birth_of(caches: Caches, name: str) -> tuple[float, bool] | None:
    """The time, and whether it is exact: where none is recorded, ctime stands in. None if it is gone."""
    for path, found in caches.members_of(name).items():
        if found:
            return (born, True) if (born := birth_time(path)) else (found.st_ctime, False)
    return None


def tidy(home: Home) -> None:
    """Forget the uses of what has gone, and the commands that made nothing which is still there."""

    def worth_keeping(commands: Commands) -> list[Command]:
        home.inventory.rescan()
        kept = commands.all[-_NEWEST:]
        for name in list(home.inventory.records):
            home.runtime.heartbeat()
            kept += commands.makers(name, born[0]) if (born := birth_of(home.caches, name)) else []
        owners = {each.owner for each in kept} | {lease.name for lease in home.store.leases.all().values()}
        return kept + list({each.owner: each for each in commands.all if each.title and each.owner in owners}.values())

    for root in home.caches.managed():
        home.reach.check(root.path)
    gone = [name for name in home.store.uses.all() if home.caches.is_swept(name) and not home.caches.members_of(name)]
    with home.store.entry_lock():
        home.store.uses.tidy({name for name in gone if not home.caches.members_of(name)})
    home.store.commands.tidy(_TIDY_EVERY, worth_keeping, home.store.entry_lock)
