"""What agents have reported: the commands that they ran, and the entries that those used.

Each is a file of JSON lines that is appended to and never synced, so that a tool call costs one write and holds up
no relief. What cannot be written waits in memory. Writers hold the entry lock.
"""

import contextlib
import json
import math
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from hermesd_tmp.linux import process
from hermesd_tmp.quantities import HOUR, MINUTE
from hermesd_tmp.state.directory import StateDirectory, open_regular
from hermesd_tmp.state.origins import Command, Commands

_MOST_UNWRITTEN, _MOST_RUNNING = 1000, 256
_LONGEST_RUN = 6 * HOUR  # in case its end is never reported
_OUTLIVES = 10 * MINUTE  # an agent that has died
_T = TypeVar("_T")


class _Lines:
    def __init__(self, state: StateDirectory, name: str) -> None:
        self._state, self._path = state, f"{state.path}/{name}"
        self._unwritten: list[Sequence[Any]] = []

    def signature(self) -> tuple[int, ...]:
        try:
            found = os.stat(self._path)
        except FileNotFoundError:
            return (0, len(self._unwritten))
        return found.st_size, len(self._unwritten), found.st_ino, found.st_mtime_ns

    def append(self, rows: Iterable[Sequence[Any]]) -> None:
        self._unwritten = [*self._unwritten, *rows][-_MOST_UNWRITTEN:]
        try:
            self._state.ensure()
            with open(os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK, 0o600), "wb") as file:
                file.write(b"\n" + _encode(self._unwritten))  # the last line may be torn
        except OSError:
            return
        self._unwritten = []

    def read(self, convert: Callable[[Any], _T]) -> list[_T]:
        rows, lines, unwritten = [], [], self._unwritten
        with contextlib.suppress(FileNotFoundError), open_regular(self._path) as file:
            lines = file.read().splitlines()
        for line in filter(None, lines + _encode(unwritten).splitlines()):
            with contextlib.suppress(ValueError, TypeError, LookupError):  # a torn line
                rows.append(convert(json.loads(line)))
        return rows

    def replace(self, rows: Iterable[Sequence[Any]]) -> None:
        self._state.write(self._path, _encode(rows))
        self._unwritten = []


class Uses:
    """When each entry was last used. Reading raises OSError if that cannot be told."""

    def __init__(self, state: StateDirectory) -> None:
        self._lines = _Lines(state, "uses")
        self._known: tuple[tuple[int, ...], dict[str, float]] = (), {}

    def all(self) -> dict[str, float]:
        if (signature := self._lines.signature()) != self._known[0]:
            self._known = signature, dict(self._lines.read(lambda row: (str(row[0]), float(row[1]))))
        return self._known[1]

    def add(self, names: Iterable[str], now: float) -> None:
        if new := dict.fromkeys(names, now):
            try:
                before = self.all()
            finally:
                self._lines.append(new.items())
            self._known = self._lines.signature(), before | new

    def tidy(self, gone: set[str]) -> None:
        known = self.all()
        if gone or self._lines.signature()[0] > 4096 + 200 * len(known):
            self._lines.replace(row for row in known.items() if row[0] not in gone)


class CommandLog:
    def __init__(self, state: StateDirectory) -> None:
        self._lines = _Lines(state, "commands")
        self._running: dict[tuple[str | None, float], tuple[Command, str]] = {}  # with the identity of its agent
        self._size_when_tidied = 0

    def begin(self, command: Command, agent: str) -> None:
        """Only a daemon can make use of this, as it is not stored."""
        others = list(self._running.items())[-_MOST_RUNNING:]
        self._running = {**dict(others), (command.owner, command.since): (command, agent)}

    def add(self, command: Command) -> None:
        self._lines.append([command])
        self._running = {key: each for key, each in self._running.items() if key != (command.owner, command.since)}

    def read(self) -> Commands:
        found = [
            each._replace(until=each.since + (_LONGEST_RUN if not agent or process.pid_if_alive(agent) else _OUTLIVES))
            for each, agent in self._running.values()
        ]
        with contextlib.suppress(OSError):  # then entries have no owner
            found += self._lines.read(_command)
        return Commands(found)

    def tidy(
        self,
        size_limit: int,
        worth_keeping: Callable[[Commands], Iterable[Command]],
        lock: Callable[[], contextlib.AbstractContextManager[object]],
    ) -> None:
        """Once it has grown by that much. The choice takes long, so only the rewrite holds the writers' `lock`."""
        if self._lines.signature()[0] > self._size_when_tidied + size_limit:
            before = self._lines.read(_command)
            kept = set(worth_keeping(Commands(before)))
            with lock():
                kept.update(self._lines.read(_command)[len(before) :])
                self._lines.replace(sorted(kept, key=lambda each: each.since))
            self._size_when_tidied = self._lines.signature()[0]


def _encode(rows: Iterable[Sequence[Any]]) -> bytes:
    return "".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows).encode()


def _command(row: list[Any]) -> Command:
    owner, title, program, since, until, named = row
    if not (all(isinstance(each, str | None) for each in (owner, title, program)) and math.isfinite(since + until)):
        raise ValueError(row)
    return Command(owner, title, program, since, until, tuple(map(int, named)))
