"""`jobs.json`: which jobs the guard has stopped, and which processes are Hermes.

The next daemon, the sweep and the plugin all read it. It names only live processes, so it need not outlast a power cut.
"""

import json
from collections.abc import Sequence
from typing import NamedTuple

from hermesd_tmp.hermes_plugin.daemon import JOBS_FILE
from hermesd_tmp.linux import process
from hermesd_tmp.state.directory import StateDirectory, open_regular


class Paused(NamedTuple):
    process: str  # the identity that people know the job by: its writer, or else its oldest process
    members: Sequence[str]  # parents first
    since: float
    path: str  # that it was filling the disk with
    program: str | None
    made: Sequence[float]  # from its start to its stop, on the clock that dates files
    place: str  # any directory on that disk
    device: str
    wanted: Sequence[int] = ()  # the free bytes and inodes at which it goes on; by default the mark
    until: float | None = None  # when it went on
    is_exempt: bool = False  # a person has let it go on, so it is not stopped again

    def pids(self) -> list[int]:
        return list(filter(None, map(process.pid_if_alive, self.members)))


class Stored(NamedTuple):
    hermeses: Sequence[str] = ()
    stopped: Sequence[str] = ()  # for a moment
    paused: Sequence[Paused] = ()  # also those that have gone on, while they live


class JobFile:
    def __init__(self, state: StateDirectory) -> None:
        self._state, self._path = state, f"{state.path}/{JOBS_FILE}"
        self._unwritten: Stored | None = None

    def read(self) -> Stored:
        """Raises OSError if that cannot be told. Only a power cut tears the file, and no job outlives one."""
        if unwritten := self._unwritten:
            return unwritten
        try:
            with open_regular(self._path) as file:
                found = json.load(file)
            return Stored(found["hermeses"], found["stopped"], [Paused(**each) for each in found["paused"]])
        except (FileNotFoundError, NotADirectoryError, ValueError, TypeError, KeyError):
            return Stored()

    def write(self, stored: Stored) -> None:
        """If this raises, `read` still gives it."""
        data = stored._asdict() | {"paused": [each._asdict() for each in stored.paused]}
        self._unwritten = stored
        self._state.ensure()
        self._state.write(self._path, json.dumps(data).encode(), is_durable=False)
        self._unwritten = None
