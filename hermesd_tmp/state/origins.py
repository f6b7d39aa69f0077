"""Who made an entry: whoever was running a command at the moment of its birth."""

import bisect
import itertools
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from hermesd_tmp.quantities import HOUR
from hermesd_tmp.text import as_data, named

CONVERSATION = "hermes:"  # what the owner of a Hermes conversation starts with
GRAIN = 0.01  # files are dated by a clock that lags by up to this
_NAMED_FOR = HOUR  # a background job may make a file long after the command that named it


class Command(NamedTuple):
    """As `attribute` reports it. Times are those that date files."""

    owner: str | None
    title: str | None
    program: str | None
    since: float
    until: float
    named: tuple[int, ...] = ()  # entries in its arguments, each as its `digest`: an argument may be a secret


@dataclass(frozen=True, slots=True)
class Origin:
    owner: str | None = None
    title: str | None = None
    program: str | None = None
    owner_uncertain: bool = False

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> "Origin":
        """From a result. One of an older daemon has none."""
        return cls(row.get("owner"), row.get("title"), row.get("program"), row.get("owner_uncertain", False))

    def __bool__(self) -> bool:
        return bool(self.owner or self.program)

    def phrase(self, for_model: bool = False) -> str:
        """Like `by npm install in the conversation "Fix the build"`. Empty if nothing is known."""
        quote = as_data if for_model or self.title else named
        kind = "conversation" if self.title or (self.owner or "").startswith(CONVERSATION) else "session"
        words = [f"by {self.program}"] if self.program else []
        if self.owner:
            words += ["probably in the" if self.owner_uncertain else "in the", kind, quote(self.title or self.owner)]
        return " ".join(words)

    def belongs_to(self, owner: str) -> bool:
        """A conversation goes by its id, with or without the prefix, and by its title."""
        return self.owner in (owner, CONVERSATION + owner) or self.title == owner


def digest(name: str) -> int:
    return zlib.crc32(name.encode(errors="surrogateescape"))


class Commands:
    def __init__(self, commands: Iterable[Command]) -> None:
        self.all = sorted(commands, key=lambda each: each.since)
        self.titles = {each.owner: each.title for each in self.all if each.title}
        self._starts = [each.since - GRAIN for each in self.all]
        self._last_end = list(itertools.accumulate((each.until for each in self.all), max))
        self._naming: dict[int, list[Command]] = {}
        for each in self.all:
            for name in each.named:
                self._naming.setdefault(name, []).append(each)

    def makers(self, name: str, born: float) -> list[Command]:
        """Those that may have made it, the likeliest first."""
        running, index = [], bisect.bisect_right(self._starts, born) - 1
        while index >= 0 and self._last_end[index] >= born:
            if self.all[index].until >= born:
                running.append(self.all[index])
            index -= 1
        naming = [each for each in self._naming.get(digest(name), ()) if -GRAIN <= born - each.since < _NAMED_FOR]
        naming.reverse()
        running.sort(key=lambda each: each.since > born)
        plain = [each for each in running if each.program] or running
        return [each for each in running if each in naming] or [*naming[:1], *plain]

    def origin(self, name: str, born: float, session: str = "", is_exact: bool = True) -> Origin:
        """`session` is the name of a session directory. Without a birth time, `born` is not exact."""
        makers = self.makers(name, born)
        owners = list(dict.fromkeys(each.owner for each in makers if each.owner))
        owner = session or next(iter(owners), None)
        program = next((each.program for each in makers if each.program and each.owner in (owner, None)), None)
        is_uncertain = not session and bool(owners) and (len(owners) > 1 or not is_exact)
        return Origin(owner, self.titles.get(owner) if owner else None, program, is_uncertain)
