"""Where agents and their tools write: the folders that are measured, and searched for what could go."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from hermesd_tmp.cache.home import Home
from hermesd_tmp.usage import tools

_OTHER_AGENTS = (".claude", ".codex", ".gemini", ".openclaw", ".cursor", ".opencode", ".local/share/opencode")
_MIXED = (".cache", ".config", ".local/share", ".local/state")  # in the user's home; each child is another program's


class Places(NamedTuple):
    """Real paths, none of them on a mount that may hang. They need not exist."""

    agents: Sequence[str]  # homes, Hermes's first
    ours: Sequence[str]  # the managed caches, and the state with the trash
    tools: Sequence[str]  # what a tool's own command cleans
    temp: Sequence[str]  # /tmp and /var/tmp
    chosen: Sequence[str]  # temp directories of the user's
    user: Sequence[str]  # their home, and the folders in it that many programs share

    @property
    def all(self) -> list[str]:
        """In the order of measuring: where disks fill most often comes first."""
        return list(dict.fromkeys([*self.agents, *self.ours, *self.tools, *self.chosen, *self.temp, *self.user]))


def places_of(homes: Sequence[Home], env: Mapping[str, str]) -> Places:
    user, top = tools.user_home(env), homes[0].top

    def real(paths: Iterable[str]) -> list[str]:
        return [path for path in dict.fromkeys(map(top.reach.resolve, paths)) if path and path != "/"]

    ours = [root.path for home in homes for root in home.caches.managed()]
    ours += [place for home in homes for place in (home.store.state.path, *home.store.trash.other_places)]
    chosen = [path for home in homes for path in (*home.health.chosen, home.settings.temp_dir) if os.path.isabs(path)]
    return Places(
        agents=real([top.path, *(home.path for home in homes), *(f"{user}/{each}" for each in _OTHER_AGENTS)]),
        ours=real(ours),
        tools=real(cache.path for cache in tools.caches(homes, env)),
        temp=real(["/tmp", "/var/tmp"]),
        chosen=real(chosen),
        user=real([user, *(f"{user}/{each}" for each in _MIXED)]),
    )
