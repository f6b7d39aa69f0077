"""Processes that have been paused because they were filling a disk. Nothing is ever killed.

None may stay paused for want of a daemon. So each is in the ledger, where the next daemon finds it, and a small guard
process outlives a killed daemon, to let them go on if no other has started.
"""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.homes import Homes
from hermesd_tmp.cache.runtime import Runtime
from hermesd_tmp.errors import Error
from hermesd_tmp.events import Topic
from hermesd_tmp.linux import disk, locks, mounts, process, writers
from hermesd_tmp.linux.guard import Guard
from hermesd_tmp.linux.waiting import may_wait
from hermesd_tmp.rules.problems import Problem
from hermesd_tmp.rules.space import is_short, marks
from hermesd_tmp.rules.text import escape, printable
from hermesd_tmp.state.ledger import Paused

_GUARD_WAITS = 5  # seconds, for the next daemon
_GUARD_STANDS_BY = 3.0
_STOP_TAKES = 2.0  # a process that is inside a long write stops only when that ends


class Culprit(NamedTuple):
    home: Home
    path: str  # that it fills the disk with
    identities: Sequence[str]
    scripts: Sequence[str] = ()  # shells that have to be stopped first, the outermost first


class Pauses:
    """Any thread but the loop may change them. `known` is replaced, never changed.

    Whoever has the lock waits for no disk, since the next stop may have only milliseconds.
    """

    def __init__(self, homes: Homes, before_resuming: Callable[[], None] = lambda: None) -> None:
        self.known: dict[str, Paused] = {}  # by identity; those that the user has resumed too
        self.hermeses: frozenset[str] = frozenset()  # processes that have loaded the plugin
        self._homes, self._top, self._before_resuming = homes, homes.find(homes.root), before_resuming
        self._lock, self._ledger_lock = threading.RLock(), threading.Lock()
        self._saved: dict[str, Paused] | None = None  # None until they are loaded
        self._is_closed = False
        self._stopped_at: dict[str, float] = {}
        self._scripts: set[str] = set()  # stopped only for the sake of a writer that they started
        self._untold: dict[str, Home] = {}  # stopped, and not settled yet
        self._delayed: set[str] = set()  # of which the journal has heard that this was enough
        self._guard = Guard([*process.python_calling(__name__, "guard"), self._top.path], _GUARD_WAITS)
        self._guard_until = 0.0

    def note_hermes(self, pid: int) -> None:
        with contextlib.suppress(OSError):
            if (found := process.find(pid)) and found.identity not in self.hermeses:
                self.hermeses = frozenset([found.identity, *filter(process.pid_if_alive, self.hermeses)])

    def prepare(self) -> None:
        """For a stop that is likely to come."""
        with self._lock:
            is_ready, self._guard_until = time.monotonic() < self._guard_until, time.monotonic() + _GUARD_STANDS_BY
            if not is_ready:
                self._post_guard()

    def stop(self, culprits: Iterable[Culprit]) -> list[Paused]:
        """Only that. It has to be settled."""
        self.load()
        with self._lock:
            new = {key: each for each in culprits for key in each.identities if key not in self.known}
            if self._is_closed or not new:
                return []
            self._post_guard(new)
            new = {key: each for key, each in new.items() if writers.send(key, signal.SIGSTOP)}
            rows = {key: Paused(key, each.home.runtime.clock(), each.path, False) for key, each in new.items()}
            self._stopped_at |= dict.fromkeys(new, time.monotonic())
            self._scripts |= {key for key, each in new.items() if key in each.scripts}
            self._untold |= {key: each.home for key, each in new.items()}
            self.known = self.known | rows
            return list(rows.values())

    @contextlib.contextmanager
    def on_a_leash(self, stopped: Sequence[Paused]) -> Iterator[None]:
        """The writers among these run, and are stopped again at the end unless they have been let go."""

        def send(number: int) -> None:
            with self._lock:
                for row in self._current(running):
                    signallers[row.process](number)
                    self._stopped_at[row.process] = time.monotonic()

        running = [row for row in stopped if row.process not in self._scripts]
        with contextlib.ExitStack() as stack:
            signallers = {row.process: stack.enter_context(writers.signaller(row.process)) for row in running}
            stack.callback(send, signal.SIGSTOP)
            send(signal.SIGCONT)
            yield

    def resume(self, pids: Collection[int] | None, why: str, for_good: bool) -> list[dict[str, Any]]:
        """These and whoever was paused with them, or else all. `for_good`, they are not paused again."""
        may_wait()
        self.load()
        paused = {process.pid_if_alive(key): row for key, row in self.known.items() if not row.is_resumed}
        for pid in set(pids or ()) - paused.keys():
            raise Error("not_found", f"process {pid} was not paused here", "hermesd-tmp status shows which are")
        paths = {row.path for pid, row in paused.items() if pids is None or pid in pids}
        self.tell_of(chosen := [row for row in paused.values() if row.path in paths])
        return self.let_go(chosen, why, for_good)

    def review(self) -> None:
        """Let those go on that have room again, and forget those that have ended."""
        self.load()
        known = self.known
        if ended := {key for key in (*known, *list(self._delayed)) if not process.pid_if_alive(key)}:
            with self._lock:
                told = [known[key] for key in (ended & known.keys()) - self._untold.keys()]
                bereft = {row.path for row in self._current(told) if not row.is_resumed}
                self._delayed -= ended
                self._forget(ended)
            rest = [row for row in self.known.values() if row.path in bereft and not row.is_resumed]
            self.let_go(rest, "a process that was paused with it has ended", for_good=False)
        paused = [row for row in self.known.values() if not row.is_resumed]
        for path in {row.path for row in paused}:
            with contextlib.suppress(OSError):
                self._review(path, [row for row in paused if row.path == path])
        with self._lock:
            self._post_guard()
        self.save()

    def close(self) -> None:
        with self._lock:
            self._is_closed, self._guard_until = True, 0.0
        if self.known:
            self.resume(None, "the daemon is stopping", for_good=False)
        with self._lock:
            self._post_guard()

    def tell_of(self, stopped: Sequence[Paused]) -> None:
        with self._lock:
            for row in self._current(stopped):
                if home := self._untold.pop(row.process, None):
                    if found := self.rows([row]):
                        home.emit(Topic.JOB_PAUSED, str(_problem(found[0])), **found[0])
                    else:  # a loop's child, which has finished its piece
                        self._forget([row.process])

    def let_go(self, paused: Sequence[Paused], why: str, for_good: bool) -> list[dict[str, Any]]:
        if paused:
            self._before_resuming()
        with self._lock:
            paused = self._current(paused)
            rows = self.rows(paused)
            for row in paused:
                self._tell_of_going_on(row, why)
            # Children first, or a shell with job control would find its job stopped.
            for row in sorted(paused, key=lambda row: process.age_rank(row.process), reverse=True):
                writers.send(row.process, signal.SIGCONT)
            if for_good:
                self.known = self.known | {row.process: row._replace(is_resumed=True) for row in paused}
            else:
                self._forget({row.process for row in paused})
            self._post_guard()
        self.save()
        return rows

    def save(self) -> None:
        with self._ledger_lock:
            if (known := self.known) != self._saved:
                self._top.ledger.save_paused(list(known.values()))
                self._saved = known

    def load(self) -> None:
        if self._saved is None:
            with self._ledger_lock:
                if self._saved is None:
                    self.known = self._saved = {row.process: row for row in self._top.ledger.paused()}

    def rows(self, among: Iterable[Paused] | None = None) -> list[dict[str, Any]]:
        chosen = [row for row in (self.known.values() if among is None else among) if not row.is_resumed]
        return [
            {"pid": pid, "command": process.command_of(pid), "path": escape(row.path), "since": row.since}
            | {"program": process.program_of(pid)}
            for row in chosen
            if (pid := process.pid_if_alive(row.process))
        ]

    def on(self, device: str) -> list[Paused]:
        """Those that have been told of."""
        table, told = mounts.table(), [row for key, row in self.known.items() if key not in self._untold]
        return [row for row in told if not row.is_resumed and table.holding(row.path).device == device]

    def problems(self) -> list[Problem]:
        return [_problem(row) for row in self.rows()]

    def _review(self, path: str, rows: list[Paused]) -> None:
        states = [found for row in rows if (pid := process.pid_if_alive(row.process)) and (found := process.find(pid))]
        is_settled = all(time.monotonic() - self._stopped_at.get(row.process, 0) > _STOP_TAKES for row in rows)
        if any(writers.is_told_to_end(each.pid) for each in states):
            self.let_go(rows, "it has been told to end", for_good=False)
        elif all(row.process in self._scripts for row in rows) and is_settled:
            self.let_go(rows, "its writer has ended", for_good=False)
        elif is_settled and not any(each.is_stopped for each in states):
            self.let_go(rows, "somebody has let it go on", for_good=True)
        elif all(home.settings.runaway != "pause" for home in self._homes.discover()):
            self.let_go(rows, "runaway is set to warn", for_good=False)
        elif self._has_room(path):
            self.let_go(rows, "there is room again", for_good=False)

    def _has_room(self, path: str) -> bool:
        self._top.reach.check(path)
        space = disk.space_at(path)
        return not any(is_short(space, marks(space, home.settings.min_free)) for home in self._homes.discover())

    def _current(self, rows: Iterable[Paused]) -> list[Paused]:
        """Without those that have gone on since, even if they have been stopped again."""
        return [row for row in rows if self.known.get(row.process) is row]

    def _tell_of_going_on(self, row: Paused, why: str) -> None:
        home = self._untold.pop(row.process, None)
        for each in self.rows([row]):
            who = f"Process {each['pid']} ({each['program'] or '?'})"
            if home is None:
                self._top.emit(Topic.JOB_RESUMED, f"{who} goes on, as {why}", **each)
            elif row.process not in self._delayed:
                self._delayed.add(row.process)
                message = f"{who} was stopped for a moment, as it was about to fill the disk with {row.path}"
                home.emit(Topic.JOB_DELAYED, printable(message), **each)

    def _forget(self, identities: Collection[str]) -> None:
        self.known = {key: row for key, row in self.known.items() if key not in identities}
        for key in identities:
            self._stopped_at.pop(key, None)
            self._untold.pop(key, None)
            self._scripts.discard(key)

    def _post_guard(self, new: Collection[str] = ()) -> None:
        paused = [*new, *(key for key, row in self.known.items() if not row.is_resumed)]
        if self._top.runtime.is_daemon and (paused or time.monotonic() < self._guard_until):
            self._guard.post(paused)
        else:
            self._guard.dismiss()


def guard(root: str, *identities: str) -> None:
    """What the guard does when its daemon has been killed."""
    pauses = Pauses(Homes(root, Runtime()))
    pauses.load()
    if not locks.is_held(root, locks.Lock.DAEMON):
        pauses.resume(None, "no daemon runs", for_good=False)
    for identity in sorted(set(identities) - pauses.known.keys(), key=process.age_rank, reverse=True):
        writers.send(identity, signal.SIGCONT)  # the disk was too full for its record


def _problem(row: dict[str, Any]) -> Problem:
    message = f"process {row['pid']} ({row['program'] or '?'}) is paused, because it was filling the disk with "
    kill = writers.kill_command([row["pid"]])
    fix = f"it goes on once there is room, or now with hermesd-tmp resume {row['pid']}; {kill} ends it"
    return Problem("paused", printable(message + row["path"]), fix)
