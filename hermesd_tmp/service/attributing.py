"""An agent's report of a command: who ran it, and which entries it used."""

import contextlib
from collections.abc import Sequence

from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.homes import Homes
from hermesd_tmp.cache.roots import Spellings, ways_to
from hermesd_tmp.linux import process
from hermesd_tmp.linux.waiting import may_wait
from hermesd_tmp.prune.origins import birth_of
from hermesd_tmp.state.origins import GRAIN, Command, digest


def attribute(
    homes: Homes, home: Home, command: Command, paths: Sequence[str], is_running: bool, agent: int
) -> list[str]:
    """Returns the entries that count as used. They may be another profile's."""
    may_wait()
    everyone = {root: each for each in (homes.discover() if paths else ()) for root in each.caches.managed()}
    spellings, named = Spellings(everyone), dict[Home, set[str]]()
    for way in {way for path in paths for way in ways_to(path, homes.reach)}:
        if found := spellings.spell(way):
            named.setdefault(everyone[found[0]], set()).add(spellings.name_at(*found))
    used: list[str] = []
    for each, entries in named.items():
        with each.store.entry_lock():
            # To make an entry is not to use it, or no member of a leak would count as unused.
            births = {name: birth_of(each.caches, name) for name in entries}
            older = [name for name, born in births.items() if born and (born[0] < command.since - GRAIN or not born[1])]
            with contextlib.suppress(OSError):  # the earlier uses cannot be read, and these are stored all the same
                each.store.uses.add(older, each.runtime.clock())
        used += older
    command = command._replace(named=tuple(digest(name) for name in named.get(home, set()).difference(used)))
    with home.store.entry_lock():
        if is_running:
            reporter = process.find(agent) if agent else None
            home.store.commands.begin(command, reporter.identity if reporter else "")
        elif command.owner or command.program:
            home.store.commands.add(command)
    return sorted(used)
